"""Answering the five questions. Each is open unless a function here finds the check that closed it."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from dtype_lint.collect.facts import Facts
from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.trust import needs_own_code, unusual_storage
from dtype_lint.judge.files.single_files import recognised
from dtype_lint.judge.output.garbled import is_damaged, is_deafened_by_rounding
from dtype_lint.judge.values.scales.smoothing import may_have_lost_factors
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.loaders import loaders
from dtype_lint.knowledge.names import names
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.probe.diffusion.pipeline import can_be_probed
from dtype_lint.results.ledger import Ledger
from dtype_lint.results.questions import QUESTIONS, Question, QuestionName
from dtype_lint.util.text import counted, listing, some
from dtype_lint.weights.resolve import Model

_NAMES_A_MODEL = ("model_type", "architectures", "_class_name", "auto_map", "num_hidden_layers")
# Models round their embedding up, and keep rows for later tokens, by a few percent.
_SPARE_ROWS, _SPARE_SHARE = 1024, 0.1


class Closed(NamedTuple):
    # The answer for a model in which the check found no fault.
    reason: str


class Open(NamedTuple):
    reason: str
    probe_can_close: bool = False
    deep_can_close: bool = False


class NotAsked(NamedTuple):
    reason: str


Answer = Closed | Open | NotAsked


def questions_of(
    facts: Facts, ledger: Ledger, faults: Mapping[QuestionName, int], command_with: Callable[[str], str]
) -> dict[QuestionName, Question]:
    """`faults` counts the errors and warnings that bear on each question. `command_with` adds a flag to this check."""
    answers: dict[QuestionName, list[Answer]] = {
        "files": _of_each_model(facts, _files),
        "values": [_values(ledger)],
        "overflow": [_overflow(facts, ledger, faults["overflow"])],
        "output": _of_each_model(facts, _output),
        "reference": _of_each_model(facts, _reference),
    }
    for question, skipped in reversed(ledger.gaps):
        answers[question].insert(0, Open(f"{skipped.name}: {skipped.reason}"))
    return {name: _combined(answers[name], faults[name], command_with) for name in QUESTIONS}


def probe_can_help(facts: Facts, questions: Mapping[QuestionName, Question]) -> bool:
    """It settles whatever --deep would, where it can run."""
    has_command = any(question.command for question in questions.values())
    return has_command and any(_can_probe(facts, model) for model in facts.models)


def _of_each_model(facts: Facts, ask: Callable[[Facts, Model], Answer]) -> list[Answer]:
    answers = []
    for model in facts.models:
        answer, name = ask(facts, model), model.component.prefix.rstrip("/")
        answers.append(
            answer._replace(reason=f"{name}: {answer.reason}") if name and isinstance(answer, Open) else answer
        )
    return answers


def _combined(answers: list[Answer], faults: int, command_with: Callable[[str], str]) -> Question:
    if still_open := [answer for answer in answers if isinstance(answer, Open)]:
        command = command_with("--probe") if all(answer.probe_can_close for answer in still_open) else None
        if all(answer.deep_can_close for answer in still_open):
            command = command_with("--deep")
        reason = next((answer for answer in still_open if not answer.probe_can_close), still_open[0]).reason
        return Question(reason=reason, faults=faults, command=command)
    if closed := [answer for answer in answers if isinstance(answer, Closed)]:
        return Question(state="closed", reason="the check finished" if faults else closed[0].reason, faults=faults)
    return Question(state="not-asked", reason=answers[0].reason, faults=faults)


def _files(facts: Facts, model: Model) -> Answer:
    component = model.component
    if component.is_adapter:
        return Open("an adapter is no whole model. Name the model that it adapts with --base")
    if not _is_a_model(facts, model):
        return NotAsked("no config, tokenizer or tensor name says that this is a model")
    if not component.complete:
        return Open("these files may be only a part of the model")
    if any(weight not in facts.scans for weight in model.weights):
        return Open("not every tensor was read")
    if doubt := _unaccounted_for(facts, model):
        return Open(doubt, _can_probe(facts, model))
    if model.ends.embeddings and not (model.vocabulary.has_files or _is_in_pipeline(facts, model)):
        return Open("the model reads text, and there is no tokenizer beside it")
    if shortage := _shortage_of_tokens(facts, model):
        return Open(shortage)
    if not facts.reference and may_have_lost_factors(facts, model):
        return Open("it is labelled AWQ and has no smoothing factors. Only --reference shows whether it lost them")
    return Closed("the model is whole")


def _shortage_of_tokens(facts: Facts, model: Model) -> str | None:
    """A vocabulary that is cut short still loads. Only the text test shows that the missing tokens do not matter."""
    vocabulary, embeddings, seen = model.vocabulary, model.ends.embeddings, facts.observations.get(model)
    if not (vocabulary.learnt and embeddings and embeddings[0].shape) or (seen and seen.predictions):
        return None
    tokens, rows = len(vocabulary.added) + vocabulary.learnt, embeddings[0].shape[0]
    if rows - tokens <= max(_SPARE_ROWS, rows * _SPARE_SHARE):
        return None
    return f"the tokenizer has about {tokens:,} tokens for {rows:,} rows, so it may be cut short or from another model"


def _is_a_model(facts: Facts, model: Model) -> bool:
    return bool(
        any(key in model.component.config for key in _NAMES_A_MODEL)
        or model.vocabulary.has_files
        or _is_in_pipeline(facts, model)
        or any(weight.place.layer is not None for weight in model.weights)
        or any(instance.model is model for instance in facts.instances)
        or recognised(model.component)
    )


def _is_in_pipeline(facts: Facts, model: Model) -> bool:
    """A diffusers pipeline keeps its tokenizers in folders of their own, and uses a language model as an encoder."""
    folder = model.component.folder
    return bool(folder) and posixpath.join(posixpath.dirname(folder), "model_index.json") in facts.files


def _unaccounted_for(facts: Facts, model: Model) -> str | None:
    """Why neither a pattern nor the probe vouches for some of the model's tensors."""
    doubts = {instance: _doubt(facts, instance) for instance in facts.instances if instance.model is model}
    placed = {weight for instance, doubt in doubts.items() if not doubt for weight in instance.weights}
    if probe := facts.probes.get(model):
        placed |= probe.loaded
    others = [weight for weight in model.weights if weight.is_computed_with and weight not in placed]
    if placed and not others:
        # A shipped pattern that is not exact describes one part, such as a patch embedder, and misses no other.
        whole = [instance for instance in doubts if instance.pattern.exact or instance.pattern.id in facts.rules.user]
        is_known = whole or (probe and probe.loaded) or not model.component.config.get("architectures")
        return None if is_known else "its tensors are only a part of the model that the config names"
    if not model.component.config:
        return "no config.json says what model these tensors belong to"
    for instance, doubt in doubts.items():
        if doubt and not instance.weights.isdisjoint(others):
            return f"the {instance.pattern.id} pattern cannot vouch for it: {doubt}"
    if not placed:
        return "no pattern describes this architecture, so a missing or misshapen tensor can go unnoticed"
    who = "neither a pattern nor the probe has a place" if probe else "no pattern has a place"
    return f"{who} for {counted(len(others), 'tensor')}: {some([weight.name for weight in others], 2)}"


def _doubt(facts: Facts, instance: Instance) -> str | None:
    absent = next((f"there is no {name}" for node in instance.nodes for name in node.absent), None)
    # Some families are published with their own code and are run all the same, which leaves no obstacle.
    doubt = _size_not_stated(instance) if instance.pattern.exact else instance.trust.doubt
    return instance.trust.obstacle or absent or doubt or _foreign_prefix(facts, instance) or facts.miswiring(instance)


def _foreign_prefix(facts: Facts, instance: Instance) -> str | None:
    """A pattern matches under any prefix, but transformers gives random values to what is not under its own."""
    model = instance.model
    model_type = str(model.component.config.get("model_type"))
    if (
        not instance.pattern.exact
        or instance.pattern.id in facts.rules.user
        or model_type not in instance.pattern.model_types
    ):
        return None
    usual = anatomy().base_prefixes.get(model_type, "model")
    prefixes = [other.prefix for other in facts.instances if other.model is model and other.pattern is instance.pattern]
    # A text model that was taken out of a multimodal one keeps its prefix.
    inner = [*anatomy().towers.modules, "text_model"] if instance.pattern.section else ["language_model"]
    roots = [set(_as_loaded(model.local(prefix), model_type).split(".")) - {"", usual, *inner} for prefix in prefixes]
    return f"its weights are under `{instance.prefix}`, and transformers looks under `{usual}.`" if all(roots) else None


def _as_loaded(prefix: str, model_type: str) -> str:
    for renaming in loaders().renamed_by_transformers:
        if model_type in renaming.model_types:
            prefix = re.sub(renaming.stored, renaming.loaded, prefix)
    return prefix


def _size_not_stated(instance: Instance) -> str | None:
    """Where the config omits a size, a loader takes a default that the pattern does not know."""
    layers = len({node.layer for node in instance.nodes if node.layer})
    for loop in instance.pattern.layer_loops():
        is_default = instance.settings.resolve(loop, None)[0].count == layers
        if (count := loop.formulas.get("count")) and instance.settings.layer_count(loop) is None and not is_default:
            return f"the config does not give {next(iter((*count.stated_keys, *count.names)), count.text)}"
    for node in instance.nodes:
        if isinstance(node.op, ops.Affine) and "outputs" in node.op.formulas and not node.op.outputs:
            return f"the config does not give the size of {node.module}"
    return None


def _can_probe(facts: Facts, model: Model) -> bool:
    """The probe runs whole models of transformers and of diffusers."""
    component = model.component
    return (
        not facts.probes
        and bool(component.model_types() or can_be_probed(component))
        and not (component.is_adapter or needs_own_code(component) or unusual_storage(component))
        and all((scan := facts.scans.get(weight)) and not scan.skip_reason for weight in model.weights)
    )


def _values(ledger: Ledger) -> Answer:
    for entry in ledger.weights.values():
        if entry.state == "excluded":
            return Open("--include or --exclude leaves some tensors out")
        if entry.state in ("unread", "untried"):
            return Open(f"{entry.name}: {entry.reason}")
    return Closed("every stored value and scale fits")


def _overflow(facts: Facts, ledger: Ledger, faults: int) -> Answer:
    if not facts.target.is_narrow:
        return NotAsked(f"nothing is computed in fp16 under {facts.target.name}")
    can_probe = all(_can_probe(facts, model) for model in facts.models)
    if any(entry.state in ("unread", "excluded") for entry in ledger.weights.values()):
        return Open("not every tensor was read, so not every intermediate value is known")
    states = [entry.state for entry in ledger.sites.values()]
    if unsettled := states.count("unproven") + (0 if faults else states.count("flagged")):
        values = counted(unsettled, "intermediate value")
        if any(seen.unreached_experts for seen in (*facts.probes.values(), *facts.runs.values())):
            reason = f"no input reached some experts, which leaves {values} open"
            if _deep_can_settle(facts, ledger):
                return Open(reason, deep_can_close=True)
            return Open(f"{reason}. Give varied texts with --prompts")
        return Open(f"no proof or measurement settles {values}", can_probe, _deep_can_settle(facts, ledger))
    if uncovered := sum(entry.state == "uncovered" for entry in ledger.weights.values()):
        who = "no pattern describes and no input reached" if facts.probes else "no pattern describes"
        return Open(f"{who} what is computed with {counted(uncovered, 'weight')}", can_probe)
    if "probed" in states:
        return Closed("every intermediate value is proved to fit, or fitted on the inputs that were tried")
    return Closed("none is possible, on any input")


def _deep_can_settle(facts: Facts, ledger: Ledger) -> bool:
    used = {weight for run in facts.trusted_runs.values() if run.can_settle and not run.skipped for weight in run.used}
    runs = {instance.key[:2] for instance, run in facts.trusted_runs.items() if run.can_settle and not run.skipped}
    estimates = (each for each in facts.instances if all(isinstance(node.op, ops.Standardize) for node in each.nodes))
    runs |= {instance.key[:2] for instance in estimates if instance.weights <= used}
    return (
        not facts.is_deep
        and all(entry.state != "uncovered" for entry in ledger.weights.values())
        and all(site[:2] in runs for site, entry in ledger.sites.items() if entry.state in ("unproven", "flagged"))
    )


def _output(facts: Facts, model: Model) -> Answer:
    answer, serving = _output_where_run(facts, model), facts.servings.get(model)
    if not (isinstance(answer, Closed) and serving):
        return answer
    if serving.unknown:
        return Open(f"it was not run as it is served: {serving.unknown}")
    seen = facts.observations.get(model) or Observation()
    # Experts share a scale, and a draft layer only speeds the model up.
    scaled = (weight for weight, rounder in serving.inputs.items() if rounder.scales and not weight.place.is_routed)
    unreached = (weight for weight in scaled if weight not in seen.used and weight not in seen.inert)
    if untested := [weight.module for weight in unreached if not model.is_draft(weight)]:
        return Open(
            f"no input reached {counted(len(untested), 'input scale')}: {some(untested, 2)}", _can_probe(facts, model)
        )
    if seen.fits and not seen.has_real_inputs:
        reason = "its scales were tried only on random token ids, and real text can give larger values"
        return Open(reason, model.vocabulary.has_files and _can_probe(facts, model))
    return Closed(f"{answer.reason}, with {listing(serving.in_words())}") if serving.rounds else answer


def _output_where_run(facts: Facts, model: Model) -> Answer:
    seen, serving = facts.observations.get(model), facts.servings.get(model)
    if not facts.runs_models and not (seen and (seen.predictions or seen.non_finite)):
        return NotAsked("--no-run turns this test off")
    writes_text = may_predict_text(facts, model) and not (seen and seen.writes_no_text)
    rounds = bool(
        facts.scales_in_use(model, "input") or facts.scales_in_use(model, "kv") or (serving and serving.inputs)
    )
    heard = next((text for text in seen.predictions if text.cue_rank is not None), None) if seen else None
    if heard and heard.rank <= facts.rule("garbled-output").threshold("damaged-rank"):
        return Closed("it transcribes a few words of English")
    if seen and heard and (is_damaged(facts, model, [heard]) or is_deafened_by_rounding(facts, seen)):
        return Closed("it runs, but does not transcribe")
    if seen and (seen.non_finite or (seen.predictions and not heard)):
        if model.vocabulary.chat_template and not (seen.non_finite or any(text.is_chat for text in seen.predictions)):
            return Open(f"only plain text was tested: {seen.why_no_predictions or 'the chat could not be scored'}")
        limit = facts.rule("garbled-output").threshold("rank")
        predicts = any(text.rank <= limit for text in seen.predictions)
        return Closed("it predicts text" if predicts else "it runs, but predicts text badly")
    if not (writes_text or rounds):
        return NotAsked("the model neither predicts text nor rounds its activations")
    compared = facts.reference.outputs(model) if facts.reference else None
    if compared and not (compared.not_compared or compared.compared_at):
        return Closed("its outputs were compared with the reference's")
    if not writes_text and seen and seen.inputs:
        return Closed("it runs, and its outputs are finite")
    if seen and any(isinstance(node.op, ops.Sound) for node in _nodes(facts, model)):
        return Open(f"{_why_not_heard(seen, heard)}. Compare it with its original, with --reference")
    vocabulary, can_probe = model.vocabulary, _can_probe(facts, model)
    if seen and seen.why_no_predictions:
        # Only transformers reads a tokenizer's older files.
        has_older_files = vocabulary.has_files and not vocabulary.definition
        reason = f"whether it still predicts text was not tested: {seen.why_no_predictions}"
        return Open(reason, has_older_files and can_probe)
    reason = facts.not_run.get(model) or next(_why_runs_say_nothing(facts, model), "its head was not run")
    return Open(f"the model's output was not tested: {reason}", (vocabulary.has_files or not writes_text) and can_probe)


def _why_not_heard(seen: Observation, heard: Prediction | None) -> str:
    if heard:
        return "it does not transcribe English well, so it is either damaged or made for another language"
    stopped = next((skipped.reason for skipped in seen.skipped), None)
    reason = stopped or seen.why_no_predictions or "its tokenizer or its window does not suit the built-in speech"
    return f"whether it still transcribes was not tested: {reason}"


def _nodes(facts: Facts, model: Model) -> Iterator[Node]:
    return (node for instance in facts.instances if instance.model is model for node in instance.nodes)


def may_predict_text(facts: Facts, model: Model) -> bool:
    component = model.component
    if component.is_for_embeddings or component.is_adapter or _is_in_pipeline(facts, model):
        return False
    if classes := component.config.get("architectures"):
        # transformers' classes that join any encoder to a language model, as TrOCR's does, are named for no task.
        return re.search(f"{names().language_model_classes}|EncoderDecoderModel", str(classes)) is not None
    has_head = any(
        isinstance(node.op, ops.Affine) and node.op.predicts and node.weights for node in _nodes(facts, model)
    )
    return has_head or (bool(model.ends.heads) and _is_a_model(facts, model))


def _why_runs_say_nothing(facts: Facts, model: Model) -> Iterator[str]:
    for instance, run in facts.runs.items():
        if instance.model is model:
            yield from (skipped.reason for skipped in run.skipped)
            if miswiring := facts.miswiring(instance):
                yield f"the {instance.pattern.id} pattern is not trusted, because {miswiring}"


def _reference(facts: Facts, model: Model) -> Answer:
    if facts.reference is None:
        return NotAsked("no --reference was given")
    outputs = facts.reference.outputs(model)
    if outputs is None:
        return Open("it was not compared with the reference")
    if reason := outputs.not_compared:
        return Open(f"the outputs were not compared: {reason}", facts.runs_models and _can_probe(facts, model))
    return Closed("the weights, outputs, settings and tokenizer were compared with the reference's")
