"""What a forward pass saw, whether the run in numpy or the probe made it. Both name a place by its stored module."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.flow.rounding import Rounder
from dtype_lint.flow.rows import Sample
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.outputs.distance import OutputDistance
from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.scale_fits import ScaleFit
from dtype_lint.observe.sketch import Side, Sketches
from dtype_lint.results.findings import ChannelProfile, Peak, Skipped
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.place import lineage
from dtype_lint.weights.weight import Weight

# Attention scores count only under --attention eager, and the squares inside a norm only under --norms fp16.
ExcessKind = Literal["value", "scores", "squares"]


class Excess(Struct, eq=False):
    """An op whose output passed a limit, over all inputs."""

    peak: Peak
    profile: ChannelProfile | None
    # Sorts by the earliest point in the forward pass at which the op passed the limit. The run gives its node's index
    # and 0. The probe gives the number of weights read so far, and the number of ops since the last of them.
    order: tuple[int, int]
    # The module whose code ran the op, and those that took its output.
    holders: dict[str, None] = field(default_factory=dict)
    is_residual: bool = False
    # Set by the probe once it has seen that an Inf here would change a later value.
    harmful: bool = False
    kind: ExcessKind = "value"
    # The modules whose stored statistics estimate this value too.
    estimated_by: list[str] = field(default_factory=list)
    # The part of the model that holds the op. An overflow in one part does not explain one in another.
    part: str = ""


class Upcast(Struct):
    """The first overflow in one half of a VAE whose config asks for fp32 with force_upcast."""

    excess: Excess
    # False if the VAE is alone, so that its pipeline is only a guess.
    is_certain: bool


class Damage(Struct, frozen=True):
    """How far rounding the activations moves a model's outputs."""

    outputs: OutputSummary
    # For logits: the mean KL divergence in chats, and in other text.
    in_chats: float | None
    in_text: float | None
    # False if the scales also met inputs whose outputs were not compared.
    covers_every_input: bool

    @classmethod
    def of(cls, distance: OutputDistance, samples: Sequence[Sample], *, covers_every_input: bool) -> "Damage":
        outputs = distance.summary([sample.label for sample in samples])
        return cls(outputs, distance.divergence(in_chat=True), distance.divergence(in_chat=False), covers_every_input)


class DeepRun(Struct, frozen=True):
    """What --deep adds, once it has run to its end."""

    # As served, for a model that continues a text.
    perplexity: float | None
    # How far each target would move the outputs of a model that is not quantized yet.
    predicted: dict[Target, OutputSummary]
    # The steps that it settles, by their index: those that real text reached, in every expert.
    settled: frozenset[int] = frozenset()


class Exposure(Struct, frozen=True):
    """How much squared error one linear layer would add to the residual stream, relative to the stream."""

    # For each unit of mean squared error in its weights.
    to_weight_error: float
    # From quantizing its inputs, for each unit of its weights' mean square.
    to_input_error: dict[Target, float]
    # The relative error of the quantized inputs themselves.
    input_error: dict[Target, float]
    input_peak_over_rms: float


class Observation(Struct, dict=True):
    # The labels of the inputs that were run.
    inputs: list[str] = field(default_factory=list)
    # The weights that an input went through.
    used: set[Weight] = field(default_factory=set)
    # The used weights that are stacks of experts, where some expert got no input.
    partly_used: set[Weight] = field(default_factory=set)
    unreached_experts: list[str] = field(default_factory=list)
    # What could not be run, or stopped early. What was measured before a stop stays valid.
    skipped: list[Skipped] = field(default_factory=list)

    # The harmful overflows in forward order, and the values that leave less than the wanted headroom.
    overflows: list[Excess] = field(default_factory=list)
    near_misses: list[Excess] = field(default_factory=list)
    # The largest attention score of each module where it passes the limit, but is taken to be held in fp32.
    score_overflows: dict[str, Peak] = field(default_factory=dict)
    # The largest 16-bit value that leaves the wanted headroom. `highest` also counts the larger ones.
    peak: Peak | None = None
    module_peaks: dict[str, float] = field(default_factory=dict)
    # For each input or KV scale, by its tensor's name: the largest value that reached it.
    scaled_peaks: dict[str, float] = field(default_factory=dict)
    fits: dict[Rounder, ScaleFit] = field(default_factory=dict)
    # False if the inputs were token ids that no text gave.
    has_text: bool = False
    # Where a value first was NaN or Inf even in float32.
    non_finite: Peak | None = None

    # How well the model predicted the built-in texts as it is served, or else why that could not be tested.
    predictions: list[Prediction] = field(default_factory=list)
    why_no_predictions: str | None = None
    # The same with no activation rounded, if that differs and was run too.
    unrounded_predictions: list[Prediction] = field(default_factory=list)
    # The first input's values at each module, by which the two engines are compared.
    sketches: Sketches = field(default_factory=dict)

    # Sentences for the report. Those in the `fp16_` lists are shown only under fp16.
    remarks: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    fp16_remarks: list[str] = field(default_factory=list)
    fp16_assumptions: list[str] = field(default_factory=list)

    # How many tokens the run's inputs have in all.
    tokens: int = 0
    # For each of its inputs that is no text, by its label: what it is, such as "image".
    media: dict[str, str] = field(default_factory=dict)
    # Whether its inputs are real enough for --deep to settle a site.
    can_settle: bool = False
    # Only the run knows a pattern's nodes, and gives these by their index.
    node_peaks: dict[int, Peak] = field(default_factory=dict)
    # The largest input of each layer that has smoothing factors, before those multiply it.
    smoothed_inputs: dict[int, float] = field(default_factory=dict)
    # For each norm: the smallest mean square of a token's input.
    smallest_mean_squares: dict[int, float] = field(default_factory=dict)
    # Only under a target that quantizes.
    exposures: dict[int, Exposure] = field(default_factory=dict)
    # Only if an unrounded copy was run too: with --deep or --probe, or once a scale was a suspect.
    damage: Damage | None = None
    # Whether the long run of --deep was started, and what it gave if it finished.
    is_deep: bool = False
    deep: DeepRun | None = None

    # Only the probe gives the rest.
    # The weights that the library's own loader has a place for, if it would load a whole model from them.
    loaded: set[Weight] = field(default_factory=set)
    misfits: list[Misfit] = field(default_factory=list)
    # The weights that no input went through.
    unused: list[Weight] = field(default_factory=list)
    # The unused weights that no runtime computes with, such as the second copy of a tied table.
    inert: set[Weight] = field(default_factory=set)
    # True if the class that ran has no head or reads no tokens, whatever its name suggests.
    writes_no_text: bool = False
    # For each module that is just one linear layer or norm, by "input" and "output": its largest value.
    step_peaks: dict[tuple[str, Side], float] = field(default_factory=dict)
    # Ends of module names that transformers keeps in fp32 by itself.
    upcast_by_transformers: list[str] = field(default_factory=list)
    # Those of --prompt, --image and --audio that were given, and that this model has no input for.
    unused_options: list[str] = field(default_factory=list)
    # For each module whose own code adds, in 16 bits, an epsilon that is zero in fp16: that epsilon.
    flushed_epsilons: dict[str, float] = field(default_factory=dict)
    # For each module where such an epsilon led to NaN or Inf: where that happened. The peak's value is the epsilon.
    epsilon_failures: dict[str, Peak] = field(default_factory=dict)
    # True if the checkpoint was made for its own code, and a class of transformers ran in its place.
    # What such a run finds is worth reporting, but a clean run shows nothing.
    is_stand_in: bool = False
    makes_images: bool = False
    upcasts: list[Upcast] = field(default_factory=list)

    def mark_as_stand_in(self, name: str, own_code: str, ran: str) -> None:
        """`own_code` says what points to the repo's code, and `ran` names the class that was run."""
        self.is_stand_in = True
        reason = (
            f"{own_code}, and a repo's own code is never run. "
            f"The probe ran {ran} in its place, which can find faults but cannot rule them out"
        )
        self.skipped.append(Skipped(name, reason))

    def reached(self, module: str) -> bool:
        """Whether an input went through this module. Ask only once the forward pass is over."""
        return module in self._reached

    @cached_property
    def _reached(self) -> set[str]:
        return {*self.module_peaks, *(name for weight in self.used for name in lineage(weight.module))}

    @property
    def has_real_inputs(self) -> bool:
        """Whether they were texts, or only images and sounds."""
        return self.has_text or (bool(self.media) and not self.tokens)

    @property
    def highest(self) -> Peak | None:
        peaks = [*(excess.peak for excess in (*self.overflows, *self.near_misses)), *filter(None, [self.peak])]
        return max(peaks, key=lambda peak: peak.value, default=None)

    def completed_by(self, other: "Observation", *, is_another_part: bool = False) -> "Observation":
        """This observation, with what the other saw in the modules that this one cannot answer for."""
        reported = {excess.peak.module for excess in self.overflows}
        near = {excess.peak.module for excess in self.near_misses if other.is_deep or other.media}

        def is_new(peak: Peak) -> bool:
            if is_another_part:
                return True
            # After a gap, with --deep, or on images, the other may have run inputs that this one did not.
            has_others = bool(self.skipped or other.is_deep or other.media)
            return peak.module not in reported and (has_others or not self.reached(peak.module))

        peaks = [*filter(None, [self.peak]), *filter(is_new, filter(None, [other.peak]))]
        scores = {module: peak for module, peak in other.score_overflows.items() if is_new(peak)}
        predictions = [] if self.is_stand_in else self.predictions
        upcast_parts = {each.excess.part for each in self.upcasts}
        damage = self.damage or other.damage
        if damage and self.fits and other.fits:
            damage = replace(damage, covers_every_input=False)
        return replace(
            self,
            inputs=list(dict.fromkeys([*self.inputs, *other.inputs])),
            used=self.used | other.used,
            overflows=[*self.overflows, *(excess for excess in other.overflows if is_new(excess.peak))],
            near_misses=[
                *self.near_misses,
                *(excess for excess in other.near_misses if is_new(excess.peak) and excess.peak.module not in near),
            ],
            score_overflows=scores | self.score_overflows,
            peak=max(peaks, key=lambda peak: peak.value, default=None),
            module_peaks=other.module_peaks | self.module_peaks,
            scaled_peaks={
                name: max(self.scaled_peaks.get(name, 0), other.scaled_peaks.get(name, 0))
                for name in self.scaled_peaks | other.scaled_peaks
            },
            fits=other.fits
            | {key: fit + other.fits[key] if key in other.fits else fit for key, fit in self.fits.items()},
            has_text=self.has_text or other.has_text,
            upcasts=[*self.upcasts, *(each for each in other.upcasts if each.excess.part not in upcast_parts)],
            media=self.media | other.media,
            damage=damage,
            deep=self.deep or other.deep,
            unrounded_predictions=self.unrounded_predictions if predictions else other.unrounded_predictions,
            non_finite=other.non_finite or self.non_finite,
            predictions=predictions or other.predictions,
            why_no_predictions=self.why_no_predictions or other.why_no_predictions,
        )
