"""What a probe of one model saw."""

from dataclasses import dataclass, field
from typing import Literal

from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.sketch import Sketches
from dtype_lint.results.findings import ChannelProfile, Peak, Skipped
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.weight import Weight

# Attention scores count only under --attention eager, and the squares inside a norm only under --norms fp16.
ExcessKind = Literal["value", "scores", "squares"]


class CannotProbe(Exception):
    """The model, or one kind of input, cannot be run. The message says why."""


class NonFiniteOutput(Exception):
    """The model ran, and its output holds NaN or Inf even in float32."""

    def __init__(self, first: Peak) -> None:
        self.first = first


@dataclass(eq=False)
class Excess:
    """An op whose output passed a limit, over all inputs."""

    peak: Peak
    profile: ChannelProfile | None
    # A sort key for the earliest point in the forward pass at which it did.
    order: tuple[int, int]
    # The module whose code ran the op, and those that took its output.
    holders: dict[str, None] = field(default_factory=dict)
    is_residual: bool = False
    harmful: bool = False
    kind: ExcessKind = "value"


@dataclass
class Upcast:
    """The first overflow of a VAE whose config asks for fp32 with force_upcast."""

    excess: Excess
    # False if the VAE is alone, so that its pipeline is only a guess.
    is_certain: bool


@dataclass
class ScaleFit:
    """How well one input scale or KV scale fits the activations that reached it."""

    module: str
    # The scale's name, or None for a KV cache that has no scales.
    tensor: str | None
    role: str
    stored: float
    implied_amax: float
    amax: float = 0.0
    energy: float = 0.0
    clipped: float = 0.0
    vanished: float = 0.0

    @property
    def relative(self) -> float:
        return float(((self.clipped + self.vanished) / self.energy) ** 0.5) if self.energy else 0.0


@dataclass
class ProbeResult:
    inputs: list[str] = field(default_factory=list)
    # The harmful overflows in forward order, and the values that would be such under a slightly lower limit.
    overflows: list[Excess] = field(default_factory=list)
    near_misses: list[Excess] = field(default_factory=list)
    # The largest attention score of each module where it passes the limit, but is taken to be held in fp32.
    score_overflows: dict[str, Peak] = field(default_factory=dict)
    # The largest 16-bit value, apart from the above and from overflows that were harmless.
    peak: Peak | None = None
    module_peaks: dict[str, float] = field(default_factory=dict)
    # For each module that is just one linear layer or norm, by "input" and "output": its largest value.
    step_peaks: dict[tuple[str, str], float] = field(default_factory=dict)
    # Where a value first was NaN or Inf even in float32, on an input whose output was so too.
    non_finite: Peak | None = None
    range_errors: list[ScaleFit] = field(default_factory=list)
    used: set[Weight] = field(default_factory=set)
    # Weights that no input could have reached, or that belong to an expert that none did.
    unused: list[Weight] = field(default_factory=list)
    unreached_experts: list[str] = field(default_factory=list)
    # Ends of module names that transformers keeps in fp32 by itself.
    upcast_by_transformers: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    # The same, where they bear only on a verdict under fp16.
    fp16_remarks: list[str] = field(default_factory=list)
    fp16_assumptions: list[str] = field(default_factory=list)
    # Those of --prompt, --image and --audio that were given, and that this model has no input for.
    unused_options: list[str] = field(default_factory=list)
    # For each module whose own code adds, in 16 bits, an epsilon that is zero in fp16: that epsilon.
    flushed_epsilons: dict[str, float] = field(default_factory=dict)
    # For those of them where an input then gave NaN or Inf: where that happened. Its value is the epsilon.
    epsilon_failures: dict[str, Peak] = field(default_factory=dict)
    # On the inputs of the numpy run, where that was asked for.
    predictions: list[Prediction] = field(default_factory=list)
    sketches: Sketches = field(default_factory=dict)
    misfits: list[Misfit] = field(default_factory=list)
    # True if the checkpoint was made for its own code, and a class of transformers ran in its place.
    # What such a run finds is worth reporting, but a clean run shows nothing.
    is_stand_in: bool = False
    makes_images: bool = False
    upcast: Upcast | None = None

    def mark_as_stand_in(self, name: str, own_code: str, ran: str) -> None:
        """`own_code` says what points to the repo's code, and `ran` names the class that was run."""
        self.is_stand_in = True
        reason = (
            f"{own_code}, and a repo's own code is never run. "
            f"The probe ran {ran} in its place, which can find faults but cannot rule them out"
        )
        self.skipped.append(Skipped(name, reason))
