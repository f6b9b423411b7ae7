"""Making every list of unquantized modules in a model's configs agree with its tensors."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import QUANTIZATION_FILES, QUANTIZATION_KEYS, Config
from dtype_lint.collect.facts import Facts
from dtype_lint.judge.files.ignore_lists import is_linear
from dtype_lint.judge.files.ignore_matching import EngineList, matching_of
from dtype_lint.repair.plan.offer import Answer, CannotRepair, NoRepair, Offer
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Edit, Repair, SetJson
from dtype_lint.settings.deployment import Deployment
from dtype_lint.util.text import printable, some
from dtype_lint.weights.config_patterns import Matcher
from dtype_lint.weights.quant_config import QuantConfig, self_and_parents
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.tools import read_quant_config
from dtype_lint.weights.weight import Weight

_HEAD = "lm_head"
_NOTHING_QUANTIZED = (
    "Either the config or the weights are the wrong ones, and the files do not say which. No weight is quantized."
)


class _Section(NamedTuple):
    file: str
    path: list[str]
    settings: Config


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Answer]:
    reported = {
        position: finding.module for position, finding in enumerate(findings) if finding.rule == "ignore-list-mismatch"
    }
    if not reported:
        return
    for model in facts.models:
        if model.component.variant:
            continue  # it shares its config with the weights that load by default
        weights = {position: model.by_module[name] for position, name in reported.items() if name in model.by_module}
        if not any(weight.scheme for weight in model.weights):
            whole = model.component.prefix.rstrip("/")
            yield NoRepair([position for position, name in reported.items() if name == whole], _NOTHING_QUANTIZED)
        elif weights:
            unlisted = [weight for weight in weights.values() if not weight.scheme]
            try:
                yield Offer(list(weights), _repair(model, unlisted, facts.deployment))
            except CannotRepair as reason:
                yield NoRepair(list(weights), str(reason))


def _repair(model: Model, unlisted: list[Weight], deployment: Deployment) -> Repair:
    config, syntax = model.quantization, model.quantization.tool.lists
    if syntax.why_only_by_hand:
        raise CannotRepair(syntax.why_only_by_hand)
    if unlisted and matching_of(model, deployment) == "nothing":
        raise CannotRepair("This engine reads no list of unquantized modules for this method, so no entry would help.")
    _rule_out_doubt(model, unlisted)
    lists = _Lists.of(model, unlisted, deployment)
    edits: list[Edit] = []
    added: dict[str, None] = {}
    removed: dict[str, None] = {}
    for file, path, settings in _sections(model):
        keys = [key for key in syntax.synonyms or [config.ignore_key] if settings.get(key) is not None]
        for key in keys or [syntax.key_for_new_list(config, path)]:
            stored = settings.get(key, config.ignore_list) or []
            if not isinstance(stored, dict | list) or not all(isinstance(entry, str) for entry in stored):
                raise CannotRepair(f"{key} in {printable(file)} is not a list of names.")
            old = syntax.entries_in(stored)
            new = lists.corrected(old)
            if new == old:
                continue
            before, after = set(old), set(new)
            added |= dict.fromkeys(entry for entry in new if entry not in before)
            removed |= dict.fromkeys(entry for entry in old if entry not in after)
            edits.append(SetJson(file, [*path, key], syntax.with_entries(settings.get(key), new)))
        declared = settings.get(syntax.declared_key) if syntax.declared_key else None
        if isinstance(declared, dict) and (wrong := lists.wrongly_declared(declared)):
            removed |= dict.fromkeys(sorted(wrong))
            kept = {name: layer for name, layer in declared.items() if name not in wrong}
            edits.append(SetJson(file, [*path, syntax.declared_key], kept))
    if not edits:
        raise CannotRepair("No change to the config's lists would make them agree with the tensors.")
    changes = (f"{verb} {some(list(entries))}" for verb, entries in (("add", added), ("remove", removed)) if entries)
    files = " and ".join(dict.fromkeys(edit.file for edit in edits if isinstance(edit, SetJson)))
    summary = f"Make the lists of modules in {files} agree with the tensors: {'; '.join(changes)}."
    if syntax.caveat and added:
        summary += f" {syntax.caveat}"
    return Repair(kind="correction", summary=printable(summary), edits=edits)


def _rule_out_doubt(model: Model, unlisted: list[Weight]) -> None:
    if not model.component.complete:
        raise CannotRepair("Only a part of the model is here, so it is not known which modules the list has to name.")
    with_scales = {weight.module for weight in model.weights if weight.scheme}
    quantized_experts = {weight.place.experts_name for weight in model.weights if weight.scheme} - {None}
    for weight in unlisted:
        if weight.module in with_scales:
            raise CannotRepair(
                f"{printable(weight.module)} has scales beside its unquantized weight, so its values may be codes "
                "that still need those scales."
            )
        if weight.place.experts_name in quantized_experts:
            raise CannotRepair(
                f"Only a part of {printable(weight.place.experts_name or '')} is quantized. Engines load all the "
                "experts of a layer in one format, whatever the list says."
            )


def _sections(model: Model) -> Iterator[_Section]:
    """Every place that holds the model's quantization settings. Engines differ in which one they read."""
    component = model.component
    levels: list[tuple[list[str], Config]] = [([], component.config)]
    nested = component.sub_configs()
    sections = [config[key] for config in nested for key in QUANTIZATION_KEYS if config.get(key)]
    for path, level in levels:
        for key, value in level.items():
            if key in QUANTIZATION_KEYS and isinstance(value, dict) and value:
                # A tower can have settings of its own, for another method.
                if not isinstance(sections[0], dict) or value.get("quant_method") == sections[0].get("quant_method"):
                    yield _Section(component.config_file, [*path, key], value)
            elif isinstance(value, dict) and value in nested:
                levels.append(([*path, key], value))
    for name in model.quantization.tool.side_files:
        file, content = posixpath.join(component.folder, name), component.side_configs[name]
        if isinstance(content.get("quantization"), dict):
            yield _Section(file, ["quantization"], content["quantization"])
        elif content:
            yield _Section(file, [], content)


class _Lists(Struct, frozen=True):
    """Corrects a model's lists of unquantized modules. Module names are as the config spells them."""

    model: Model
    deployment: Deployment
    quantized: list[str]
    # The unquantized modules that a quantizer could have taken, and those of them that the list has to name.
    plain: list[str]
    linear: list[str]
    unlisted: frozenset[str]

    @classmethod
    def of(cls, model: Model, unlisted: list[Weight], deployment: Deployment) -> "_Lists":
        matrices = [weight for weight in model.by_module.values() if not weight.scheme and len(weight.shape) > 1]
        # A head that is tied to the embedding has no tensor, and engines build it from the config all the same.
        head = [] if model.component.prefix + _HEAD in model.by_module else [_HEAD]
        return cls(
            model,
            deployment,
            quantized=[
                model.local(weight.module) for weight in model.weights if weight.scheme and weight.scheme.is_known
            ],
            plain=[*(model.local(weight.module) for weight in matrices), *head],
            linear=[*(model.local(weight.module) for weight in matrices if is_linear(weight)), *head],
            unlisted=frozenset(model.local(weight.module) for weight in unlisted),
        )

    def corrected(self, entries: list[str]) -> list[str]:
        """Entries that name no quantized module stay as they are, since an engine may need them for its own names."""
        config, syntax = self.model.quantization, self.model.quantization.tool.lists
        suspects = self.quantized
        if syntax.is_ordered:  # an earlier override can shield a module from an exclusion
            suspects = list(filter(config.ignores, suspects))
        wrong = set(self._wrong(entries, suspects))
        gone = self._read([entry for entry in entries if entry in wrong])
        needed = {name for name in self.plain if gone.ignores(name) or gone.may_ignore(name)} | self.unlisted
        if not entries and syntax.has_default:
            needed.update(self.linear)

        # Where entries match as prefixes, `layers.1` also names `layers.10`, and `layers.1.*` does not.
        narrowed = {entry: f"{entry.removesuffix('*')}.*" for entry in wrong if re.search(r"\d\*?$", entry)}
        if not syntax.matches_prefixes:
            narrowed = {}
        wrong.update(self._wrong(list(narrowed.values()), suspects))
        kept = list(dict.fromkeys(new for entry in entries if (new := narrowed.get(entry, entry)) not in wrong))
        names = list(dict.fromkeys(self._lacking(kept, [name for name in self.plain if name in needed])))
        added = [syntax.entry_for(name) for name in names]
        if clash := next(self._wrong(added, self.quantized), None):
            raise CannotRepair(
                f'The entry "{printable(clash)}" is needed, and engines would match a quantized module with it.'
            )
        return [*kept, *added]

    def _lacking(self, entries: list[str], needed: list[str]) -> Iterator[str]:
        """The names to add, so that every engine that reads the list finds each of these modules in it."""
        config = self._read(entries)
        deployments = (self.deployment, *Deployment().with_each_engine())
        matchings = {matching_of(self.model, deployment) for deployment in deployments}
        by_stored_names = [
            EngineList(self.model, config, matching) for matching in matchings - {"loaded-names", "nothing"}
        ]
        by_loaded_names = EngineList(self.model, config, "loaded-names")
        for name in needed:
            if not config.ignores(name) or any(engine_list.misses(name) for engine_list in by_stored_names):
                yield name
            if "loaded-names" in matchings and by_loaded_names.misses(name):
                yield by_loaded_names.spelling(name)

    def wrongly_declared(self, declared: Config) -> set[str]:
        """The declared modules that hold an unlisted module and no quantized one."""
        wrong = {parent for name in self.unlisted for parent in self_and_parents(name) if parent in declared}
        return wrong - {parent for name in self.quantized if wrong for parent in self_and_parents(name)}

    def _wrong(self, entries: list[str], quantized: list[str]) -> Iterator[str]:
        """The entries that match one of these modules. Halving the list avoids trying each entry on each module."""
        matched = list(filter(self._matcher(entries), quantized)) if entries else []
        if matched and len(entries) == 1:
            yield entries[0]
        elif matched:
            yield from self._wrong(entries[: len(entries) // 2], matched)
            yield from self._wrong(entries[len(entries) // 2 :], matched)

    def _matcher(self, entries: list[str]) -> Matcher:
        """Matches as the chosen engine does. In a list of prefixes, vLLM lets `layers.1` match `layers.10` too."""
        config = self._read(entries)
        if not config.tool.lists.matches_prefixes:
            engine_list = EngineList(self.model, config, matching_of(self.model, self.deployment))
            return lambda name: config.ignores(name) or engine_list.wrongly_covers(name) is not None
        numbered = tuple(entry for entry in entries if entry[-1:].isdecimal())
        return lambda name: name.startswith(numbered) or config.ignores(name)

    def _read(self, entries: list[str]) -> QuantConfig:
        """These entries, read as the check reads them."""
        config = self.model.quantization
        listed = config.tool.lists.with_entries(None, entries)
        settings = {"quantization_config": {"quant_method": config.method, config.ignore_key: listed}}
        alone: dict[str, Config] = {name: {} for name in QUANTIZATION_FILES}
        return read_quant_config(replace(self.model.component, config=settings, side_configs=alone))
