"""What a run keeps of each value: its peak and where that is, and at the language head how well it predicted."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed, Copy
from dtype_lint.flow.fp32_modules import holders, stay_in_fp32
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.infinities import harmful_channels
from dtype_lint.flow.rows import Rows, Sample
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.observation import Damage, DeepRun, Excess, ExcessKind, Exposure, Observation
from dtype_lint.observe.prediction import judge_prediction
from dtype_lint.observe.scale_fits import FitLimits, ScaleMeter
from dtype_lint.observe.sketch import sketch
from dtype_lint.results.findings import ChannelProfile, Peak, Skipped
from dtype_lint.scan.values import channel_profile
from dtype_lint.util.globs import ModuleGlobs

# Only a peak of this size or more can end up in a finding, which shows a chart of the channels.
_MIN_PROFILED_PEAK = FP16.max / 16
# A model that ranks the words of a shortened sound worse than this may only be missing the rest of its window.
_CLEARLY_HEARD = 10
_SMALL_IMAGES = "The run gives a VAE only small images. Larger ones can give larger peaks."


class OverflowLimits(Struct, frozen=True, kw_only=True):
    """What decides whether a value is too large."""

    keep_fp32: ModuleGlobs
    # How many times below the fp16 limit a value must stay.
    headroom: float
    eager_attention: bool
    fp16_norms: bool


class _ProfiledPeak(Struct, frozen=True):
    """The largest value of one step that would do harm as an Inf."""

    peak: Peak
    # Only where the peak is near the fp16 limit or past it.
    profile: ChannelProfile | None


class RunObserver:
    """It follows the copies of the tokens that belong to one serving."""

    def __init__(
        self,
        instance: Instance,
        samples: Samples,
        serving: Serving,
        limits: OverflowLimits,
        fit_limits: FitLimits,
        *,
        judges_text: bool,
        sketches: bool,
    ) -> None:
        self.serving = serving
        self.meter = ScaleMeter(fit_limits)
        # It is shown each step too, for as long as all values are finite.
        self.follower: Callable[[Computed], None] | None = None
        self._instance = instance
        self._samples = samples
        self._limits = limits
        self._judges_text = judges_text
        self._sketches = sketches
        self._consumers = instance.consumers()
        self._media_input = next((node.op for node in instance.nodes if isinstance(node.op, ops.MediaInput)), None)
        # The labels of the inputs that were smaller than any real one.
        self._partial: set[str] = set()
        guesses_pixels = isinstance(self._media_input, ops.Image) and self._media_input.pixels(instance).outer
        self._module_outputs = ops.module_outputs(instance)
        self._seen = Observation(
            remarks=list(samples.remarks),
            why_no_predictions=samples.text_test_gap,
            has_text=samples.are_text,
            can_settle=(samples.are_text or not samples.built_in) and not guesses_pixels,
            makes_images=isinstance(self._media_input, ops.Picture | ops.Latents),
            fits=self.meter.fits,
            scaled_peaks=self.meter.peaks,
        )
        # For each step that was run, by its index: whether a token reached each of its experts, if it has any.
        self._reached: dict[int, Array] = {}
        self._measured: dict[ExcessKind, dict[int, _ProfiledPeak]] = {"squares": {}, "scores": {}, "value": {}}
        self._last: Node | None = None

    @property
    def saw_non_finite(self) -> bool:
        return self._seen.non_finite is not None

    @property
    def has_stopped(self) -> bool:
        return self.saw_non_finite or bool(self._seen.skipped)

    @property
    def needs_whole_inputs(self) -> bool:
        """Whether an input that is no real one gave a value that would be a finding."""
        if not self._partial:
            return False
        seen = self.observation()
        if any(text.rank > _CLEARLY_HEARD and text.label in self._partial for text in seen.predictions):
            return True
        peaks = [*(excess.peak for excess in (*seen.overflows, *seen.near_misses)), *seen.score_overflows.values()]
        return any(label in peak.input for peak in filter(None, [*peaks, seen.non_finite]) for label in self._partial)

    def start(self, wave: Sequence[Sample]) -> list[Copy]:
        """Returns the copies for a short run."""
        self._seen.inputs += [sample.label for sample in wave]
        self._partial.update(sample.label for sample in wave if sample.media and not sample.media.is_whole)
        if self._media_input:
            self._seen.media |= {sample.label: self._media_input.noun or "input" for sample in wave}
        else:
            self._seen.tokens += sum(len(sample.ids) for sample in wave)
        # The probe is compared with an unrounded copy. One also shows harm that no scale and no text test would.
        if self.serving.rounds and (self._sketches or self.serving.can_lose_small_values or not self._judges_text):
            return [Copy(self.serving), Copy(self.serving, self.meter, rounds=False)]
        return [Copy(self.serving, self.meter)]

    def keep_damage(self, damage: Damage | None) -> None:
        self._seen.damage = damage

    def keep_worst_damage(self, damage: Damage) -> None:
        self._seen.damage = max(damage, self._seen.damage or damage, key=lambda each: each.outputs.distance)

    def start_deep(self) -> None:
        self._seen.is_deep = True

    def remark(self, sentence: str) -> None:
        self._seen.remarks.append(sentence)

    def leave_unsettled(self) -> None:
        self._seen.can_settle = False

    def finish_deep(self, deep: DeepRun) -> None:
        nodes = self._instance.nodes
        settled = (index for index, experts in self._reached.items() if experts.all() and self._seen.can_settle)
        self._seen.deep = replace(deep, settled=frozenset(settled))
        unreached = (
            f"{nodes[index].layer} (expert {expert})"
            for index, experts in self._reached.items()
            for expert in np.flatnonzero(~experts)
        )
        self._seen.unreached_experts = list(dict.fromkeys(unreached))

    def idle_experts(self) -> dict[Node, list[int]]:
        """For each route, the experts that no token has reached."""
        steps = ((self._instance.nodes[index], experts) for index, experts in self._reached.items())
        return {
            node: np.flatnonzero(~experts).tolist()
            for node, experts in steps
            if isinstance(node.op, ops.Route) and not experts.all()
        }

    def see_trial(self, computed: Computed) -> None:
        """An idle expert that stays in range counts as reached. One that does not is no finding: it may never run."""
        node, values, routing = computed.node, computed.output.values, computed.output.routing
        if routing is None or node.index not in self._reached:
            return
        reached, limit = self._reached[node.index], FP16.max / max(self._limits.headroom, 1)
        for expert in np.flatnonzero(~reached):
            own = values[routing.by_expert[expert]]
            peak = float(np.abs(own).max(initial=0)) * max(float(routing.weights.max()), 1)
            reached[expert] = own.size and (peak < limit or not node.is_site)

    def keep_exposures(self, exposures: dict[int, Exposure]) -> None:
        self._seen.exposures = exposures

    def stop(self, reason: str) -> None:
        name = f"the run after {self._last.label}" if self._last else "the run"
        self._seen.skipped.append(Skipped(name, reason))

    def observation(self) -> Observation:
        """All that was seen so far, held against the fp16 limit."""
        instance, limits = self._instance, self._limits
        seen = replace(self._seen, overflows=[], near_misses=[], module_peaks={}, node_peaks={}, score_overflows={})
        seen.fp16_assumptions, seen.fp16_remarks = [_SMALL_IMAGES] if seen.makes_images else [], []
        in_fp32 = stay_in_fp32(limits.keep_fp32, instance, _saturates)
        is_in_fp16 = {"squares": limits.fp16_norms, "scores": limits.eager_attention, "value": True}
        everything = ((index, kind) for kind, measured in self._measured.items() for index in measured)
        for index, kind in sorted(everything, key=lambda entry: entry[0]):
            node, measurement = instance.nodes[index], self._measured[kind][index]
            peak = measurement.peak
            if kind == "value":
                name = peak.module if node.op.has_weight else node.label
                seen.module_peaks[name] = max(peak.value, seen.module_peaks.get(name, 0))
                seen.node_peaks[index] = peak
            is_exempt = node in in_fp32 if kind == "value" else limits.keep_fp32.match(node.module)
            if is_exempt:
                continue
            if not is_in_fp16[kind]:
                if kind == "scores" and peak.value >= FP16.overflow_edge:
                    seen.score_overflows[peak.module] = peak
            elif peak.value >= FP16.max / max(limits.headroom, 1):
                modules = dict.fromkeys(holders(node, self._consumers) if kind == "value" else [node.module])
                excess = Excess(peak, measurement.profile, (index, 0), modules, _is_residual(node), kind=kind)
                excess.part = instance.pattern.part
                excess.estimated_by = [
                    each.module for each in self._consumers[node] if isinstance(each.op, ops.Standardize)
                ]
                (seen.overflows if peak.value >= FP16.overflow_edge else seen.near_misses).append(excess)
            elif seen.peak is None or peak.value > seen.peak.value:
                seen.peak = peak
        return seen

    def see(self, computed: Computed) -> None:
        node, output, seen = computed.node, computed.output, self._seen
        if seen.non_finite:
            return
        self._last = node
        seen.used.update(node.all_weights)
        if not node.op.gives_token_rows or not output.values.size:
            return
        experts = output.routing.by_expert if output.routing else []
        self._reached[node.index] = np.array([pairs.stop > pairs.start for pairs in experts], bool) | self._reached.get(
            node.index, False
        )
        if computed.copy.meter and isinstance(node.op, ops.Affine):
            for number, weight in enumerate(node.weights):
                values = computed.inputs[0].values
                self.meter.see_input(weight, values[experts[number]] if len(node.weights) > 1 else values)
        if node.smoothed_weights:
            largest = float(np.abs(computed.inputs[0].values).max())
            seen.smoothed_inputs[node.index] = max(largest, seen.smoothed_inputs.get(node.index, 0))
        if node.is_site:
            highest, lowest = output.values.max(axis=0), output.values.min(axis=0)
            if not np.isfinite([highest, lowest]).all():
                row, channel = np.argwhere(~np.isfinite(output.values))[0].tolist()
                seen.non_finite = self._peak(node, output, row, channel, node.operation)
                return
            upwards, downwards = (harmful_channels(node, self._consumers, highest.size, sign) for sign in (1, -1))
            self._keep(self._measured["value"], node, output, highest * upwards, lowest * downwards, node.operation)
        if output.scores is not None:
            self._keep_magnitudes(self._measured["scores"], node, output.holding(output.scores), "attention scores")
        if isinstance(node.op, ops.Norm):
            given = computed.inputs[0]
            squares = node.op.squares(given)
            self._keep_magnitudes(self._measured["squares"], node, given.holding(squares.values), "square")
            smallest = seen.smallest_mean_squares.get(node.index, np.inf)
            seen.smallest_mean_squares[node.index] = min(smallest, squares.smallest_mean)
        if isinstance(node.op, ops.Affine) and node.op.predicts and self._judges_text:
            predictions = seen.predictions if computed.copy.is_as_served else seen.unrounded_predictions
            predicts_next = node.op.predicts == "next_token" and output.tokens.decoder_start is None
            for sample, span in zip(output.tokens.samples, output.tokens.spans, strict=True):
                if sample.scored and max(sample.ids) < output.values.shape[1]:
                    logits, hears = output.values[span], isinstance(self._media_input, ops.Sound)
                    predictions.append(
                        judge_prediction(sample, logits, predicts_next=predicts_next, is_transcript=hears)
                    )
        if self._sketches and computed.copy.is_unrounded and output.tokens.samples[0] == self._samples.built_in[0]:
            self._sketch(computed)
        if self.follower:
            self.follower(computed)

    def _sketch(self, computed: Computed) -> None:
        node, sketches = computed.node, self._seen.sketches
        if computed.output.routing or node not in self._module_outputs:
            return
        first = computed.output.tokens.spans[0]
        sketches.setdefault((node.module, "input"), sketch(computed.inputs[0].values[first]))
        sketches.setdefault((node.module, "output"), sketch(computed.output.values[first]))

    def _keep_magnitudes(self, peaks: dict[int, _ProfiledPeak], node: Node, rows: Rows, op: str) -> None:
        highest = rows.values.max(axis=0)
        self._keep(peaks, node, rows, highest, np.zeros_like(highest), op)

    def _keep(
        self, peaks: dict[int, _ProfiledPeak], node: Node, rows: Rows, highest: Array, lowest: Array, op: str
    ) -> None:
        magnitudes = np.maximum(highest, -lowest)
        channel = int(magnitudes.argmax())
        if not magnitudes[channel] > (peaks[node.index].peak.value if node.index in peaks else 0):
            return
        column = rows.values[:, channel]
        row = int(column.argmax() if highest[channel] >= -lowest[channel] else column.argmin())
        profile = channel_profile(magnitudes) if magnitudes[channel] >= _MIN_PROFILED_PEAK else None
        peaks[node.index] = _ProfiledPeak(self._peak(node, rows, row, channel, op), profile)

    def _peak(self, node: Node, rows: Rows, row: int, channel: int, op: str) -> Peak:
        value, module, tokens = abs(float(rows.values[row, channel])), node.module, rows.tokens
        if rows.whole_rows is not None and row >= rows.whole_rows:
            # This row holds the extreme logits of many tokens, so the very token is not known.
            others = [
                sample.label
                for sample, span in zip(tokens.samples, tokens.spans, strict=True)
                if span.stop > rows.whole_rows
            ]
            label = " or ".join(others[:3]) + (" or a later input" if len(others) > 3 else "")
            return Peak(value, module, op, channel, label, None)
        if rows.routing:
            expert = next(number for number, pairs in enumerate(rows.routing.by_expert) if row < pairs.stop)
            module = node.weights[expert].module if len(node.weights) > 1 else module
            row = int(rows.routing.token_rows[row])
        if not node.op.has_weight and isinstance(node.op, ops.ScaleBy) and node.inputs[0] and not node.op.held_by:
            module = node.inputs[0].module  # a constant factor belongs to the module before it
        sample = tokens.sample_at(row)
        return Peak(
            value, module, op, channel, sample.label, self._place(sample, int(tokens.positions[row]), tokens.ids[row])
        )

    def _place(self, sample: Sample, position: int, token: int) -> str:
        if sample.grid and position >= sample.leading:
            place = np.unravel_index(position - sample.leading, sample.grid)
            return f"row {place[0]}, column {place[1]}" if len(place) == 2 else f"position {place[0]}"
        if sample.grid:
            return f"leading token {position}"
        if sample.media and not self._media_input and 0 <= position - sample.media_at < len(sample.media.values):
            return f"feature {position - sample.media_at}"
        return f"token {position} ({self._samples.spell(int(token))})"


def _saturates(node: Node) -> bool:
    return isinstance(node.op, ops.Activation) and node.op.saturates


def _is_residual(node: Node) -> bool:
    """A sum that takes in an earlier sum or an embedding, as each step of the residual stream does."""
    streams = ops.Add | ops.Embedding | ops.ScaleBy | ops.Features
    return isinstance(node.op, ops.Add) and any(source and isinstance(source.op, streams) for source in node.inputs)
