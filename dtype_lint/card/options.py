"""The options that a card states, and using them again to check it."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from dtype_lint.card.local_paths import last_name
from dtype_lint.card.stamp import StatedOptions
from dtype_lint.checkpoint.source import is_on_other_server, local_path
from dtype_lint.errors import UsageError
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.rulebook.schema import Check
from dtype_lint.settings.options import OPTIONS, Options, Setup, comma_listed, listed, listed_paths
from dtype_lint.util.urls import without_secrets
from dtype_lint.util.validation import Invalid, convert

# A model on disk is stated by this prefix and its last name.
LOCAL = "local:"
OWN_INPUTS = ("prompt", "prompts", "image", "audio")
# A card holds only a digest or a description of these, so checking it needs them to be given again.
PRIVATE = (*OWN_INPUTS, "rules")
_DEFAULTS = {"attention": "fused", "norms": "fp32"}
# The revision is left out, because the digest of the weights already identifies it.
_STATED = {
    option.name: option
    for option in OPTIONS
    if option.flag.for_card and option.flag.affects_findings and option.name != "revision"
}


def stated_options(setup: Setup) -> StatedOptions:
    """The options that differ from their defaults, with nothing private in them."""
    stated = {name: _stated(name, setup.given[name], setup) for name in _STATED if setup.given.get(name)}
    return {name: value for name, value in stated.items() if value and value != _DEFAULTS.get(name)}


def _stated(name: str, value: Any, setup: Setup) -> bool | float | str | list[str]:
    if _STATED[name].flag.is_source:
        return _quotable(name, stated_source(str(value)))
    # Both have several spellings, and a card states one.
    if name == "gpu" and (gpu := setup.deployment.gpu):
        return gpu.name
    if name == "engine" and (engine := setup.deployment.engine):
        return f"{engine}@{version}" if (version := setup.deployment.version) else engine
    if name == "rules":
        return list(_rule_changes(setup.rules))
    if name == "prompt":
        return _digest(prompt.encode(errors="replace") for prompt in listed(value))
    if name == "prompts":
        return _digest(str(prompt).encode(errors="replace") for prompt in setup.prompts.values())
    if _STATED[name].is_path:
        return _digest(path.read_bytes() for path in listed_paths(value))
    if _STATED[name].takes_several:
        return sorted({_quotable(name, part) for part in comma_listed(value)})
    return value.strip().lower() if isinstance(value, str) else cast(bool | float, value)


def stated_source(source: str) -> str:
    return LOCAL + last_name(source) if local_path(source) else without_secrets(source)


def _quotable(name: str, text: str) -> str:
    if not text.isprintable() or "`" in text or "<" in text:
        hint = ". Write ? for its unusual characters" if name == "keep_fp32" else ", because of its unusual characters"
        raise UsageError(f"--{_STATED[name].key} {text.removeprefix(LOCAL)!r} cannot be quoted in a card{hint}")
    return text


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()[:16]


def _rule_changes(rules: Rulebook) -> Iterator[str]:
    shipped = Rulebook().all()
    for id, rule in sorted(rules.user.items()):
        if isinstance(rule, Check):
            for name, usual in Rulebook().check(id).thresholds.items():
                if rule.threshold(name) != usual.value:
                    yield f"the threshold {name} of {id} is {rule.threshold(name):g} in place of {usual.value:g}"
        else:
            yield f"the {type(rule).__name__.lower()} {id} is {'replaced' if id in shipped else 'added'}"


def public_arguments(stated: StatedOptions) -> list[str]:
    """The words that repeat a card's options on a command line, without those that only its author can give."""
    public = {name: value for name, value in stated.items() if not is_private(name, stated)}
    return [word for name, value in public.items() for word in _STATED[name].as_arguments(value)]


def is_private(name: str, stated: StatedOptions) -> bool:
    """Whether the card has this option, and its reader cannot give it again."""
    if name in stated and _STATED[name].flag.is_source:
        return str(stated[name]).startswith(LOCAL) or is_on_other_server(str(stated[name]))
    return name in stated and name in PRIVATE


def options_to_check(stated: StatedOptions, given: Options, source: str, readme: str) -> Options:
    """The given options, and the card's for those that were not given."""
    options = dict(given)
    for name, value in stated.items():
        if name not in _STATED:
            raise UsageError(f"{readme}: the card states the option {name!r}, which is not known; upgrade dtype-lint")
        if name in given:
            continue
        flag = f"--{_STATED[name].key}"
        if name in PRIVATE:
            raise UsageError(f"{readme}: the card was made with {flag}, and does not hold what that was. Give it again")
        try:
            options[name] = convert(value, _STATED[name].config_type, flag)
        except Invalid as mistake:
            raise UsageError(f"{readme}: the card's options are not valid: {mistake}") from None
        if _STATED[name].flag.is_source:
            options[name] = _source_to_open(str(value), flag, source, readme)
    return cast(Options, options)


def _source_to_open(stated: str, flag: str, source: str, readme: str) -> str:
    if stated.startswith(LOCAL):
        name, model = last_name(stated.removeprefix(LOCAL)), local_path(source)
        places = [model.absolute().parent / name] if model else []
        for place in filter(local_path, map(str, [*places, Path(name)])):
            return place
        raise UsageError(
            f"{readme}: the card was made with {flag} {name}, which is neither beside the model nor in the current "
            f"folder. Say where it is with {flag}"
        )
    # Someone else may have written the README, so it must not choose a server to contact or a bucket to read.
    if is_on_other_server(stated):
        raise UsageError(
            f"{readme}: the card was made with {flag} {without_secrets(stated)}, and a URL from a README is not "
            f"opened. If you trust it, give it yourself with {flag}, and add its signature if it needs one."
        )
    return stated
