"""The remedy of keeping some modules in fp32: the code that does it, and the command that checks it."""

import json
import re
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from dtype_lint.collect.engine import kept_by_engine
from dtype_lint.collect.facts import Facts
from dtype_lint.collect.survey import Survey
from dtype_lint.judge.commands import command_line
from dtype_lint.judge.files.ignore_matching import name_in_transformers
from dtype_lint.knowledge.loaders import loaders
from dtype_lint.results.findings import Finding
from dtype_lint.util.globs import ModuleGlobs, glob_for
from dtype_lint.util.text import natural_key
from dtype_lint.weights.place import lineage, place_of
from dtype_lint.weights.resolve import Model

_IN_TRANSFORMERS = "Or, in transformers, keep some layers in fp32 (see keep_fp32 in docs/fix.md), and check that:"
_IN_ANY_RUNTIME = "Or, if your runtime can keep these modules in fp32, check that:"


def with_fp32_remedy(reported: list[Finding], facts: Facts, survey: Survey) -> list[Finding]:
    """One remedy covers the whole report, because keeping the modules of one finding would leave the others."""
    modules = {name for cause in reported for finding in cause.with_folded() for name in finding.keep_fp32}
    # vLLM and SGLang have one dtype for the whole model, and keeping every module is the same as serving in fp32.
    if not modules or "*" in modules or facts.deployment.engine not in (None, "transformers"):
        return reported
    if model_type := _type_in_transformers(facts):
        modules = _whole_modules(modules, facts)
        names = _outermost(modules | _whole_modules(_kept_already(facts), facts))
        loaded = [loaded_name(model_type, name) for name in names]
        if _holds_text_model(loaded, model_type, facts.models[0]):
            return reported
        advice = f"{_IN_TRANSFORMERS}\n  keep_fp32(model, original, {json.dumps(loaded)})"
    else:
        advice = _IN_ANY_RUNTIME
    globs = dict.fromkeys([*facts.keep_fp32.patterns, *map(glob_for, _outermost(modules))])
    command = command_line("check", survey.checkpoint, facts.target, survey.setup, "--keep-fp32", ",".join(globs))
    return [
        replace(finding, fix=f"{finding.fix}\n{advice}\n  {command}") if finding.keep_fp32 else finding
        for finding in reported
    ]


def _type_in_transformers(facts: Facts) -> str | None:
    """The model's type, if the code in the docs can be used on it: one unquantized model, which is loaded in fp16."""
    if len(facts.models) != 1 or not facts.target.is_narrow or facts.target.element or facts.merge:
        return None
    [model] = facts.models
    # transformers computes norms in fp32, and the code would undo what it keeps in fp32 by itself.
    if facts.deployment.fp16_norms or kept_by_engine(facts.deployment, [model]):
        return None
    if model.component.prefix or any(weight.scheme for weight in model.weights):
        return None
    model_type = model.component.config.get("model_type")
    return model_type if isinstance(model_type, str) else None


def _holds_text_model(loaded: list[str], model_type: str, model: Model) -> bool:
    """Whether one of them is the wrapper that hands a tower's features to the text model, and so holds nearly all."""
    towers = (weight for weight in model.weights if weight.is_in_tower)
    parts = [loaded_name(model_type, weight.module) for weight in (*model.ends.embeddings[:1], *islice(towers, 1))]
    return len(parts) == 2 and any(all(name in lineage(part) for part in parts) for name in loaded)


def _kept_already(facts: Facts) -> set[str]:
    globs = ModuleGlobs(facts.keep_fp32.patterns)
    matching = (weight.module for model in facts.models for weight in model.weights if globs.match(weight.module))
    return {next(filter(globs.match, lineage(module))) for module in matching}


def _whole_modules(names: Iterable[str], facts: Facts) -> set[str]:
    """A layer stands for its parts, whose code fails on mixed dtypes, as when Q is in fp32 and K is not."""
    # A parameter with a name of its own, such as `cls_token`, is no module in torch.
    bare = {weight.name for model in facts.models for weight in model.weights if weight.name == weight.module}
    return {place_of(name).layer_name or (name in bare and name.rpartition(".")[0]) or name for name in names}


def loaded_name(model_type: str, stored: str) -> str:
    name = name_in_transformers(model_type, stored)
    for renaming in loaders().also_renamed_by_transformers:
        if model_type in renaming.model_types:
            name = re.sub(renaming.stored, renaming.loaded, name)
    return name


def _outermost(modules: set[str]) -> list[str]:
    return sorted((name for name in modules if modules.isdisjoint(lineage(name)[:-1])), key=natural_key)
