"""adapter_config.json, read as PEFT 0.22 reads it."""

import math
import re
from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import Annotated, TypeVar

import msgspec

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.errors import SourceError
from dtype_lint.weights.config_patterns import ConfigPatterns

CONFIG_FILE = "adapter_config.json"

_Rank = Annotated[int, msgspec.Meta(gt=0, lt=1 << 31)]
_Value = TypeVar("_Value")
_PLAIN_NAME = re.compile(r"[\w.]+")
# These steer training, or describe the adapter, and change nothing in the merged weights.
_WITHOUT_EFFECT = frozenset(
    {
        *("peft_type", "peft_version", "auto_mapping", "base_model_name_or_path", "inference_mode", "runtime_config"),
        *("bias", "lora_bias", "lora_dropout", "init_lora_weights", "eva_config", "loftq_config", "corda_config"),
        *("astra_config", "lora_ga_config", "megatron_config", "megatron_core", "qalora_group_size", "merge_weights"),
    }
)
# Other values of init_lora_weights, such as PiSSA, OLoRA and LoftQ, also change the base's weights.
_PLAIN_INITS = (True, False, None, "gaussian", "eva", "orthogonal", "nora")
_TASK_TYPES = ("CAUSAL_LM", "SEQ_2_SEQ_LM", "SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION")


class LoraConfig(msgspec.Struct):
    r: _Rank = 8
    lora_alpha: float = 8
    use_rslora: bool | None = None
    use_dora: bool | None = None
    fan_in_fan_out: bool | None = None
    rank_pattern: dict[str, _Rank] | None = None
    alpha_pattern: dict[str, float] | None = None
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    target_parameters: list[str] | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None
    modules_to_save: list[str] | None = None
    trainable_token_indices: list[int] | dict[str, list[int]] | None = None
    ensure_weight_tying: bool | None = None
    task_type: str | None = None
    revision: str | None = None


class Lora:
    """Which modules a config names, and with which rank and scale. A bad pattern raises a SourceError."""

    def __init__(self, config: LoraConfig, file: str) -> None:
        self.config = config
        self._compiled = cache(ConfigPatterns(file).regex)
        targets = (names for names in (config.target_modules, config.exclude_modules) if isinstance(names, str))
        listed = (config.modules_to_save, config.rank_pattern, config.alpha_pattern)
        for pattern in chain(targets, *filter(None, listed)):
            if not _PLAIN_NAME.fullmatch(pattern):
                self._compiled(pattern)  # alone, so that an error quotes it as the user wrote it

    def rank(self, name: str) -> int:
        return self._by_pattern(self.config.rank_pattern, name, self.config.r)

    def scaling(self, name: str) -> float:
        rank, alpha = self.rank(name), self._by_pattern(self.config.alpha_pattern, name, self.config.lora_alpha)
        return alpha / (math.sqrt(rank) if self.config.use_rslora else rank)

    def saves(self, module: str) -> bool:
        return self._is_named(module, self.config.modules_to_save or [])

    def targets(self, module: str) -> bool:
        """Whether PEFT puts a LoRA on this module."""
        config, targets = self.config, self.config.target_modules
        if config.exclude_modules and self._is_named(module, config.exclude_modules):
            return False
        if any(self._compiled(rf"(^|.*\.){name}($|\..*)")(module) for name in config.modules_to_save or ()):
            return False
        if targets is None or targets == "all-linear":
            # The modules then depend on the model's class.
            return targets is not None or not config.target_parameters
        if isinstance(targets, str) or module in targets:
            return self._is_named(module, targets)
        return self._is_named(module, targets) and self._has_chosen_layer(module)

    def targets_parameter(self, name: str) -> bool:
        return self._is_named(name, self.config.target_parameters or [])

    def _has_chosen_layer(self, module: str) -> bool:
        chosen, stacks = self.config.layers_to_transform, self.config.layers_pattern
        if chosen is None or chosen == []:
            return True
        stacks = [stacks] if isinstance(stacks, str) and stacks else stacks
        starts = [rf"(?:^|.*?\.){stack}" for stack in stacks] if stacks else [r".*?\.[^.]*"]
        match = next(filter(None, (self._compiled(rf"{start}\.(?P<layer>\d+)\.")(module) for start in starts)), None)
        return match is not None and int(match["layer"]) in ([chosen] if isinstance(chosen, int) else chosen)

    def _by_pattern(self, values: Mapping[str, _Value] | None, name: str, default: _Value) -> _Value:
        values = values or {}
        matching = (value for pattern, value in values.items() if self._compiled(rf"(.*\.)?({pattern})$")(name))
        return next(matching, values.get(name, default))

    def _is_named(self, name: str, names: list[str] | str) -> bool:
        if isinstance(names, str):
            return self._compiled(rf"(?:{names})\Z")(name) is not None
        return any(name == ending or name.endswith(f".{ending}") for ending in names)


def why_not_followed(config: Config) -> str | None:
    """Why the adapter cannot be merged here. Any unknown setting is a reason, since it may change the merge."""
    if not config:
        return f"its {CONFIG_FILE} is missing or empty, and only PEFT's format is merged"
    if "peft_type" not in config:
        return f"its {CONFIG_FILE} has no peft_type, so it is not in PEFT's format, which is the only one merged"
    if (method := config.get("peft_type")) != "LORA":
        return f"its peft_type is {method}, and only LORA is merged"
    if (start := config.get("init_lora_weights")) not in _PLAIN_INITS:
        return f"init_lora_weights={start} is not supported, as such methods can change the base's own weights"
    known = _WITHOUT_EFFECT.union(LoraConfig.__struct_fields__)
    if unknown := [key for key, value in config.items() if value and key not in known]:
        return f"its config sets {', '.join(unknown)}, which is not supported"
    return None


def why_peft_refuses(lora: LoraConfig, config: Config) -> str | None:
    """From the checks in PeftConfig, LoraConfig and BaseTuner."""
    if lora.task_type not in (None, *_TASK_TYPES):
        return f"its task_type is {lora.task_type!r}, which is none of {', '.join(_TASK_TYPES)}"
    if (bias := config.get("bias", "none")) not in ("none", "all") and not str(bias).endswith("_only"):
        return f"its bias is {bias!r}, and not none, all or lora_only"
    if isinstance(lora.target_modules, str) and (lora.layers_to_transform, lora.layers_pattern) != (None, None):
        return "its target_modules is a string, which rules out layers_to_transform and layers_pattern"
    if lora.layers_pattern and lora.layers_to_transform is None:
        return "it has a layers_pattern and no layers_to_transform"
    if lora.use_dora and (config.get("lora_bias") or config.get("megatron_config")):
        return "use_dora cannot be set together with lora_bias or megatron_config"
    if config.get("lora_bias") and config.get("init_lora_weights", True) not in (True, False):
        return "lora_bias needs an init_lora_weights of true or false"
    return None


def parse_config(config: Config, file: str) -> Lora:
    try:
        parsed = msgspec.convert(config, LoraConfig)
    except msgspec.ValidationError as cause:
        raise SourceError(f"{file}: {cause}") from None
    except UnicodeEncodeError:
        raise SourceError(f"{file}: a setting holds half of a surrogate pair, which is not text") from None
    if not all(map(math.isfinite, (parsed.lora_alpha, *(parsed.alpha_pattern or {}).values()))):
        raise SourceError(f"{file}: an alpha is not a finite number")
    return Lora(parsed, file)
