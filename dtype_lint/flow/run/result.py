"""What a run of one flow saw."""

from dataclasses import dataclass, field

from dtype_lint.flow.graph import Instance
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.sketch import Sketches
from dtype_lint.results.findings import ChannelProfile, Peak


class CannotRun(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Measurement:
    """The largest value of one step that would do harm as an Inf."""

    peak: Peak
    # Only where the peak is near the fp16 limit or past it.
    profile: ChannelProfile | None


@dataclass(frozen=True)
class Exposure:
    """How much squared error one linear layer would add to the residual stream, relative to the stream."""

    # For each unit of mean squared error in its weights.
    to_weight_error: float
    # From quantizing its inputs, for each unit of its weights' mean square.
    to_input_error: dict[Target, float]
    # The relative error of the quantized inputs themselves.
    input_error: dict[Target, float]
    input_peak_over_rms: float


@dataclass
class RunResult:
    instance: Instance
    inputs: list[str] = field(default_factory=list)
    # Each by the index of its node: its own value, its attention scores, and the squares that a norm takes.
    values: dict[int, Measurement] = field(default_factory=dict)
    scores: dict[int, Measurement] = field(default_factory=dict)
    squares: dict[int, Measurement] = field(default_factory=dict)
    # For each norm, by the index of its node: the smallest mean square of a token's input.
    smallest_mean_squares: dict[int, float] = field(default_factory=dict)
    # By the index of its node, and only under a target that quantizes.
    exposures: dict[int, Exposure] = field(default_factory=dict)
    predictions: list[Prediction] = field(default_factory=list)
    # Where a value first was NaN or Inf even in float32. The run stops there.
    non_finite: Peak | None = None
    # The first input's values at each module, to compare with the reference implementation's.
    sketches: Sketches | None = None
    # Why it was not run, or not to the end.
    obstacle: str | None = None
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ModelRuns:
    finished: list[RunResult]
    # Why there is none.
    not_run: str | None
    # Why the user's prompts were not run.
    prompts_problem: str | None
