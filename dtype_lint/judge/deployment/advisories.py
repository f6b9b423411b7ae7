"""Faults that others reported on this family, GPU or engine version."""

from collections.abc import Iterator
from typing import NamedTuple

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.checkpoint.fix_record import was_rescaled
from dtype_lint.collect.facts import Facts
from dtype_lint.judge.deployment.hardware import layouts_of
from dtype_lint.judge.files.single_files import recognised
from dtype_lint.numerics.targets import FP32, find_target
from dtype_lint.results.findings import Finding
from dtype_lint.results.ledger import Ledger
from dtype_lint.rulebook.schema import Advisory, Circumstances
from dtype_lint.util.text import engine_versions
from dtype_lint.weights.resolve import Model


class _Identity(NamedTuple):
    """What a model is, as its config says or as its tensor names suggest."""

    model: Model
    configs: list[Config]
    # A condition of this identity that the tensor names cannot confirm.
    only_if: str | None = None


def check(facts: Facts, ledger: Ledger) -> Iterator[Finding]:
    schemes = {layout.scheme for layout in layouts_of(facts)}
    is_misaligned_fp32 = facts.target == FP32 and any(map(_has_misaligned_f32, facts.models))
    is_declared = any(model.quantization.quantized_cache for model in facts.models)
    fp8_cache = facts.deployment.quantizes_cache(by_config=is_declared)
    if not (schemes or facts.target.is_narrow or fp8_cache or is_misaligned_fp32 or facts.rules.user):
        return  # No shipped advisory can apply, and loading them takes time.
    identities = [identity for model in facts.models for identity in _identities(model)]
    for advisory in facts.rules.advisories:
        when = advisory.when
        if when.scheme is not None and when.scheme not in schemes:
            continue
        if when.fp8_cache and not fp8_cache:
            continue
        if when.dtype is not None and find_target(when.dtype) not in facts.target.parts:
            continue
        fitting = [identity for identity in identities if _fits(identity, when)]
        if advisory.measurable:
            # A measured overflow has a more precise finding, so keep only the models that have none.
            fitting = [identity for identity in fitting if not _was_measured(facts, identity.model, when)]
        doubts = [identity.only_if for identity in fitting]
        missing_options = _missing_options(facts, when)
        if doubts and missing_options is not None:
            # The ledger has entries for attention scores only under --attention eager.
            was_checked = facts.target.is_narrow and (facts.deployment.eager_attention or not when.eager_attention)
            disproved = advisory.measurable and was_checked and _all_fit(facts, ledger, fitting)
            only_if = when.only_with or (doubts[0] if all(doubts) else None)
            yield _finding(facts, advisory, missing_options, disproved, only_if)


def _all_fit(facts: Facts, ledger: Ledger, identities: list[_Identity]) -> bool:
    """Whether no value of these models overflows. The probe or --deep shows that, whatever else a pipeline does."""
    if all(_is_clean_vae(facts, each.model) for each in identities):
        return True
    return ledger.is_settled or (len(facts.models) > 1 and all(_is_clean(facts, each.model) for each in identities))


def _is_clean(facts: Facts, model: Model) -> bool:
    seen, probe = facts.observations.get(model), facts.probes.get(model)
    if seen is None or not ((probe and probe.inputs) or (seen.deep and seen.deep.settled)):
        return False
    return not any((seen.skipped, seen.near_misses, seen.non_finite, seen.unreached_experts))


def _is_clean_vae(facts: Facts, model: Model) -> bool:
    """Even the short run shows the reported overflow in each half of SDXL's VAE, at five times the limit."""
    halves = [run for instance, run in facts.trusted_runs.items() if instance.model is model and run.makes_images]
    return len(halves) == 2 and not any(run.skipped or run.near_misses or run.non_finite for run in halves)


def _was_measured(facts: Facts, model: Model, when: Circumstances) -> bool:
    seen = facts.observations.get(model)
    return seen is not None and bool(seen.overflows or seen.upcasts or (when.eager_attention and seen.score_overflows))


def _has_misaligned_f32(model: Model) -> bool:
    return any(tensor.dtype == "F32" and tensor.begin % 4 for tensor in model.component.tensors.values())


def _identities(model: Model) -> Iterator[_Identity]:
    yield _Identity(model, model.component.sub_configs())
    for known in recognised(model.component):
        yield _Identity(model, [known.config], known.only_if)


def _fits(identity: _Identity, when: Circumstances) -> bool:
    model, configs, _ = identity
    return (
        (not when.model_types or any(config.get("model_type") in when.model_types for config in configs))
        and all(any(config.get(key) in values for config in configs) for key, values in when.config.items())
        and all(any(name.endswith(ending) for name in model.component.tensors) for ending in when.tensors)
        and when.method in (None, model.quantization.method)
        and (not when.misaligned_f32 or _has_misaligned_f32(model))
        and (when.input_scales is None or when.input_scales == any(weight.scale("input") for weight in model.weights))
        and (when.experts is None or when.experts == any(weight.place.is_routed for weight in model.weights))
    )


def _missing_options(facts: Facts, when: Circumstances) -> list[str] | None:
    """The options that would tell whether it applies, or None if those that were given rule it out."""
    deployment = facts.deployment
    if deployment.engine in when.except_engines:
        return None
    if when.eager_attention and deployment.attention == "fused":
        return None
    missing_options = ["--attention"] if when.eager_attention and deployment.attention is None else []
    if when.gpus and deployment.gpu is None:
        missing_options.append("--gpu")
    elif when.gpus and deployment.gpu and deployment.gpu.arch not in when.gpus:
        return None
    if when.engines and deployment.engine is None:
        missing_options.append("--engine")
    elif when.engines:
        in_range = deployment.engine in when.engines and deployment.version_in(when.engines[deployment.engine])
        if in_range is False:
            return None
        if in_range is None:
            missing_options.append(f"--engine {deployment.engine}@VERSION")
    return missing_options


def _finding(
    facts: Facts, advisory: Advisory, missing_options: list[str], disproved: bool, only_if: str | None
) -> Finding:
    when = advisory.when
    scope = "; ".join(filter(None, [" or ".join(when.gpus), engine_versions(when.engines)]))
    how = f"Reported by others{f' for {scope}' if scope else ''}."
    rescaled = advisory.measurable and facts.target.is_narrow and not when.eager_attention
    rescaled = rescaled and all(was_rescaled(model.component) for model in facts.models)
    if disproved and facts.keep_fp32.patterns:
        how += " With the modules that you keep in fp32, no overflow was found in this checkpoint."
    elif disproved:
        how += " No overflow was found in this checkpoint."
    elif rescaled:
        how += " This checkpoint's record says that dtype-lint fix rescaled it for fp16."
    else:
        if only_if:
            how += f" It applies only if {only_if.removeprefix('whether ')}."
        if missing_options:
            how += f" Give {' and '.join(missing_options)} to see if it concerns you."
    # A complete check might have measured it, or ruled it out.
    is_undecided = advisory.measurable and facts.failure is not None
    names_nothing = facts.deployment.gpu is None and facts.deployment.engine is None
    return Finding(
        rule=advisory.id,
        severity="note" if missing_options or disproved or rescaled or is_undecided or only_if else "warning",
        evidence="advisory",
        message=advisory.summary,
        how=how,
        effect=advisory.effect.strip(),
        fix=advisory.remedy_with(facts.deployment.wider_advice),
        sources=advisory.sources,
        for_unnamed_hardware="--gpu" in missing_options or (names_nothing and bool(missing_options or when.only_with)),
    )
