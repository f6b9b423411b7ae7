"""What a checkpoint can be checked against."""

from dataclasses import dataclass, field

from dtype_lint.errors import UsageError
from dtype_lint.numerics import formats
from dtype_lint.numerics.formats import FloatFormat
from dtype_lint.util.text import suggestion


@dataclass(frozen=True)
class Target:
    name: str
    # The format that every float tensor is cast to.
    cast: FloatFormat | None = None
    # The element format that weight matrices are scaled into, and how many values share a scale.
    element: FloatFormat | None = None
    block: int | None = None
    computes: bool = False
    # What a checkpoint that is already stored in this format is said to be quantized as.
    scheme: str | None = None
    # Why the model computes in fp16, where this target only says how its weights are stored.
    fp16_reason: str | None = field(default=None, compare=False)

    @property
    def compute_dtype(self) -> "Target | None":
        """None for a format of weights under which the model computes in bf16 or fp32."""
        return self if self.computes else FP16 if self.fp16_reason else None

    @property
    def parts(self) -> tuple["Target", ...]:
        """Every format that stored values have to fit."""
        return (self, FP16) if self.fp16_reason else (self,)

    @property
    def is_narrow(self) -> bool:
        """Whether intermediate values can overflow, so that they must be bounded or measured."""
        return self.compute_dtype == FP16


FP16 = Target("fp16", cast=formats.FP16, computes=True)
BF16 = Target("bf16", cast=formats.BF16, computes=True)
FP32 = Target("fp32", cast=formats.FP32, computes=True)
FP8 = Target("fp8", element=formats.E4M3, scheme="fp8")
FP8_E5M2 = Target("fp8-e5m2", element=formats.E5M2, scheme="fp8")
FP8_UNSCALED = Target("fp8-unscaled", cast=formats.E4M3, scheme="fp8")
NVFP4 = Target("nvfp4", element=formats.E2M1, block=formats.NVFP4_BLOCK, scheme="nvfp4")
MXFP4 = Target("mxfp4", element=formats.E2M1, block=formats.MX_BLOCK, scheme="mxfp4")

TARGETS = {target.name: target for target in (FP16, BF16, FP32, FP8, FP8_E5M2, FP8_UNSCALED, NVFP4, MXFP4)}

_ALIASES = {
    **dict.fromkeys(("float16", "half", "f16"), FP16),
    "bfloat16": BF16,
    **dict.fromkeys(("float32", "float", "f32"), FP32),
    **dict.fromkeys(("float8", "float8-e4m3fn", "float8-e4m3", "fp8-e4m3", "fp8-e4m3fn", "e4m3"), FP8),
    **dict.fromkeys(("float8-e5m2", "e5m2"), FP8_E5M2),
}


def find_target(name: str) -> Target | None:
    key = name.strip().lower().removeprefix("torch.").replace("_", "-")
    return TARGETS.get(key) or _ALIASES.get(key)


def parse_target(name: str) -> Target:
    target = find_target(name)
    if target is None:
        hint = suggestion(name.lower(), TARGETS)
        raise UsageError(f"unknown target {name!r}.{hint} Choose from {', '.join(TARGETS)}.")
    return target
