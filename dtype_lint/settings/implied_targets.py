"""The dtypes that will really run when the user chooses no target, or only a format for the weights."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Checkpoint, Config
from dtype_lint.errors import UsageError
from dtype_lint.knowledge.hardware import Engine, hardware
from dtype_lint.numerics import targets
from dtype_lint.numerics.targets import Target, find_target, parse_target
from dtype_lint.settings.deployment import Deployment

# Where a multimodal config describes its language model.
_TEXT_CONFIGS = ("llm_config", "language_config", "text_config")


def implied_targets(checkpoint: Checkpoint, deployment: Deployment) -> dict[Target, str]:
    """Each dtype with the reason for it. A GPU with no engine implies every dtype that some engine runs on it."""
    if deployment.engine:
        target, steps = _engine_choice(checkpoint, deployment)
        return {target: "; ".join(steps)}
    if deployment.gpu is None:
        stored = _own_dtype(checkpoint)
        return {stored: f"the checkpoint is {stored.name}"}
    reasons: dict[Target, list[str]] = defaultdict(list)
    capability = deployment.gpu.facts.capability
    for name, engine in hardware().engines.items():
        # Older releases of an engine count too, so it is left out only if none of them supports the GPU.
        needed = max((fact.minimum for fact in engine.oldest_gpu if not fact.versions), default=0)
        if capability is None or capability >= needed:
            target, steps = _engine_choice(checkpoint, replace(deployment, engine=name))
            reasons[target] += steps
    return {target: "; ".join(dict.fromkeys(parts)) for target, parts in reasons.items()}


def as_served(chosen: Iterable[Target], checkpoint: Checkpoint, deployment: Deployment) -> list[Target]:
    """A quantized model still computes in its own dtype. Where that is fp16, a format for weights also checks fp16."""
    reason = implied_targets(checkpoint, deployment).get(targets.FP16)
    served = [target if target.computes else dataclasses.replace(target, fp16_reason=reason) for target in chosen]
    if deployment.cache_dtype == "fp16" and (wide := next((target for target in served if not target.is_narrow), None)):
        raise UsageError(
            f"kv-cache-dtype float16 can be checked only for a model that computes in fp16, and not under {wide.name}"
        )
    return served


def _engine_choice(checkpoint: Checkpoint, deployment: Deployment) -> tuple[Target, list[str]]:
    """The dtype that the engine would run the model in, and the reasons that lead to it."""
    gpu, engine = deployment.gpu, deployment.engine_facts
    assert engine is not None
    target, first_reason = _starting_dtype(checkpoint, deployment, engine)
    reasons = [first_reason]
    if forced := _forced_dtype(checkpoint, deployment, engine):
        target = forced
        reasons.append(f"{engine.name} always runs this architecture in {target.name}")
    elif target == targets.FP32:
        target, kind = _instead_of_fp32(checkpoint, engine)
        if target != targets.FP32:
            reasons.append(f"{engine.name} runs fp32 {kind}models in {target.name}")
    if gpu and target.name not in gpu.facts.dtypes:
        if engine.falls_back:
            lacking, target = target, parse_target(gpu.facts.dtypes[0])
            reasons.append(f"the {gpu} has no {lacking.name}, so {engine.name} falls back to {target.name}")
        else:
            reasons.append(f"{engine.name} keeps {target.name} on the {gpu}, which has no hardware for it")
    if target == targets.FP16 and (refused := type_refused_in_fp16(_model_types(checkpoint), deployment)):
        target = parse_target(deployment.wider_dtype)
        reasons.append(f"but {engine.name} refuses {refused} in fp16 and uses {target.name}")
    if gpu and len(reasons) == 1:
        reasons.append(f"{engine.name} keeps {target.name} on the {gpu}")
    return target, reasons


def type_refused_in_fp16(model_types: Iterable[str], deployment: Deployment) -> str | None:
    engine = deployment.engine_facts
    if engine is None:
        return None
    refused = {name for fact in deployment.current(engine.refuses_fp16) for name in fact.model_types}
    return next((name for name in model_types if name in refused), None)


def _starting_dtype(checkpoint: Checkpoint, deployment: Deployment, engine: Engine) -> tuple[Target, str]:
    """The dtype that the engine takes the checkpoint to have."""
    config, stored = checkpoint.components[0].config, _own_dtype(checkpoint)
    as_stored = stored, f"the checkpoint is {stored.name}"
    if "model_type" not in config:
        return as_stored  # The rules below are about transformers configs.
    text = next((config[key] for key in _TEXT_CONFIGS if isinstance(config.get(key), dict)), None)
    if engine.prefers_text_dtype and text is not None:
        if named := _named_dtype([text]):
            return as_stored if named == stored else (named, f"{engine.name} takes {named.name} from the text config")
        if engine.reads_only_text_dtype and deployment.assumed_version_in(engine.reads_only_text_dtype):
            return targets.FP32, f"the text config names no dtype, so {engine.name} assumes fp32"
    if _named_dtype(_configs(checkpoint)) is None:
        if engine.unnamed_dtype == "fp32":
            return targets.FP32, f"the config names no dtype, so {engine.name} assumes fp32"
        tensors = (tensor for component in checkpoint.components for tensor in component.tensors.values())
        if (
            engine.unnamed_dtype == "widest"
            and stored != targets.FP32
            and any(tensor.dtype == "F32" for tensor in tensors)
        ):
            return targets.FP32, f"the config names no dtype and some tensors are fp32, so {engine.name} assumes fp32"
    return as_stored


def _forced_dtype(checkpoint: Checkpoint, deployment: Deployment, engine: Engine) -> Target | None:
    config = checkpoint.components[0].config
    classes, section = config.get("architectures"), config.get("quantization_config")
    first_class = classes[0] if isinstance(classes, list) and classes else None
    method = section.get("quant_method") if isinstance(section, dict) else None
    for fact in deployment.current(engine.forced_dtypes):
        if first_class in fact.architectures and fact.method in (None, method):
            return parse_target(fact.dtype)
    return None


def _instead_of_fp32(checkpoint: Checkpoint, engine: Engine) -> tuple[Target, str]:
    """The dtype in which the engine runs an fp32 model, and the words for the kind of model, if that decided it."""
    for prefix, dtype in engine.fp32_becomes_by_type_prefix.items():
        if any(name.startswith(prefix) for name in checkpoint.components[0].model_types()):
            return parse_target(dtype), f"{prefix} "
    if engine.fp32_pooling_becomes and _is_pooling_model(checkpoint):
        return parse_target(engine.fp32_pooling_becomes), "embedding and classification "
    return parse_target(engine.fp32_becomes), ""


def _own_dtype(checkpoint: Checkpoint) -> Target:
    """The dtype in the config, or else the one that most of the unquantized bytes have."""
    if named := _named_dtype(_configs(checkpoint)):
        return named
    sizes = Counter({"BF16": 0})
    for component in checkpoint.components:
        for tensor in component.tensors.values():
            if tensor.dtype in ("BF16", "F16", "F32") and "scale" not in tensor.name.rpartition(".")[2]:
                sizes[tensor.dtype] += tensor.nbytes
    return parse_target(sizes.most_common(1)[0][0])


def _named_dtype(configs: Iterable[Config]) -> Target | None:
    names = (config.get(key) for config in configs for key in ("dtype", "torch_dtype"))
    named = (find_target(name) for name in names if isinstance(name, str))
    return next((target for target in named if target and target.computes), None)


def _configs(checkpoint: Checkpoint) -> Iterator[Config]:
    return (config for component in checkpoint.components for config in component.sub_configs())


def _model_types(checkpoint: Checkpoint) -> list[str]:
    return [name for component in checkpoint.components for name in component.model_types()[:1]]


def _is_pooling_model(checkpoint: Checkpoint) -> bool:
    classes = str(checkpoint.components[0].config.get("architectures"))
    generates = re.search("CausalLM|ConditionalGeneration|LMHeadModel|ChatModel", classes)
    return "modules.json" in checkpoint.store.files or (classes != "None" and not generates)
