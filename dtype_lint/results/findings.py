"""What a check returns. These types are also the JSON report, field for field."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from dtype_lint.results.advice import QuantizationAdvice
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.results.questions import QUESTIONS, Question, QuestionName
from dtype_lint.results.repairs import Repair
from dtype_lint.util.text import listing

Severity = Literal["error", "warning", "note"]
Evidence = Literal["stored", "reproduced", "implied", "reachable", "advisory"]
Verdict = Literal["fail", "warn", "unproven", "pass"]
FailOn = Literal["error", "warning", "unproven"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
VERDICTS: tuple[Verdict, ...] = ("fail", "warn", "unproven", "pass")
# The name under which a report lists as skipped that --max-kl had no figure to test.
MAX_KL = "--max-kl"


class ChannelProfile(Struct, frozen=True):
    """A module's magnitudes by channel. Each peak is the largest of `step` neighbouring channels."""

    step: int
    peaks: list[float]


class Finding(Struct, frozen=True, kw_only=True):
    """One fault or remark."""

    rule: str
    severity: Severity
    evidence: Evidence
    module: str = ""
    tensor: str | None = None
    channel: int | None = None
    count: int | None = None
    value: float | None = None
    limit: float | None = None
    message: str
    how: str = ""
    effect: str = ""
    fix: str = ""
    keep_fp32: list[str] = []
    pattern: str | None = None
    sources: list[str] = []
    profile: ChannelProfile | None = None
    # Which of its rule's outcomes this is. Findings with the same rule and outcome differ only in their details.
    outcome: str = ""
    # What tells it from other findings of its rule in the same place, such as a setting and its value.
    subject: str = ""
    keep_unquantized: list[str] = []
    # The tensors or modules whose values it was worked out from, besides its own.
    derived_from: list[str] = []
    # Findings that follow from this one. They are reported by themselves when this one is silenced.
    folded: list["Finding"] = []
    # The place in `Report.repairs` of the repair that removes it.
    repair: int | None = None
    # Why it has no repair, if findings of its kind often have one.
    not_repairable: str | None = None
    # For an advisory: whether it is about a GPU or a runtime that the options do not name.
    for_unnamed_hardware: bool = False

    def with_folded(self) -> list["Finding"]:
        return [self, *self.folded]


class Skipped(Struct, frozen=True):
    """Something that was not checked. It rules out a pass."""

    name: str
    reason: str


class TensorCounts(Struct, frozen=True):
    total: int
    read: int


class SiteCounts(Struct, frozen=True):
    proved: int = 0
    probed: int = 0
    flagged: int = 0
    unproven: int = 0


class Coverage(Struct, frozen=True, kw_only=True):
    """What was checked, and what was not."""

    tensors: TensorCounts
    sites: SiteCounts = SiteCounts()
    skipped: list[Skipped] = []
    patterns: list[str] = []
    unproven_sites: list[str] = []
    uncovered: list[str] = []
    partial: bool = False
    # The number of unproven sites for each reason.
    unproven_reasons: dict[str, int] = {}


class LayerPeak(Struct, frozen=True):
    """The largest magnitude in one layer: a bound on every input, or a measurement on some."""

    name: str
    peak: float
    kind: Literal["bound", "measured"]


class Peak(Struct, frozen=True):
    value: float
    module: str
    op: str
    channel: int | None
    input: str
    token: str | None

    @property
    def cause(self) -> str:
        return f"{self.input}, at {self.token}" if self.token else self.input


class ProbeSummary(Struct, frozen=True, kw_only=True):
    """What the probe ran and what it saw."""

    inputs: list[str]
    peak: Peak | None
    headroom: float | None
    module_peaks: dict[str, float]
    unreached_experts: list[str]
    unused_weights: list[str]
    # The largest attention score, if it is past the fp16 limit and is not counted in `peak` and `headroom`.
    score_overflow: float | None = None


class RunSummary(Struct, frozen=True, kw_only=True):
    """What the run in numpy ran and what it saw."""

    inputs: list[str]
    # Why a model or a part was not run, with the name of the model where a source has several.
    not_run: list[str]
    peak: Peak | None
    headroom: float | None
    module_peaks: dict[str, float]
    # The median place of the true next token among the model's candidates, on the text that it predicted best.
    rank: float | None
    remarks: list[str]
    # The largest attention score, where it would overflow in eager attention.
    score_overflow: float | None = None
    # How many tokens the inputs have in all.
    tokens: int = 0
    # How many inputs of each other kind were run, such as {"image": 2}.
    media: dict[str, int] = {}
    # For a source of several parts: those that the peak and the headroom cover.
    parts: list[str] = []
    # What was rounded besides the weights, as the engine rounds it, such as "FP8 inputs".
    rounded: list[str] = []
    # Whether --deep ran to its end. Only then are the rest given.
    deep: bool = False
    # As served, for a model that continues a text.
    perplexity: float | None = None
    # How far the outputs are from those of the same weights with no activation rounded.
    rounding: OutputSummary | None = None
    unreached_experts: list[str] = []

    @property
    def in_parts(self) -> str:
        """Words to put after a peak or a headroom."""
        return f" in {listing(self.parts)}" if self.parts else ""


class ModuleError(Struct, frozen=True, kw_only=True):
    """The length of one weight's difference from the reference's, over the length of the weight."""

    # An expert in a stack has its number after the name, in square brackets.
    module: str
    layer: str | None
    # Its name within the layer. None for a vector.
    projection: str | None
    scheme: str | None
    # Without the factors that AWQ, SmoothQuant or a rescaling moved between modules, and with them.
    error: float
    error_as_stored: float


class WeightSummary(Struct, frozen=True, kw_only=True):
    """The weights against the reference's."""

    compared: int
    identical: int
    # The median over the quantized weights.
    median_error: float | None
    worst: ModuleError | None
    # How many matrices have factors that cancel along the flow.
    rescaled: int
    stream_factor: float | None
    rotated: bool
    # Every weight that is not identical to the reference's.
    modules: list[ModuleError]


class ReferenceSummary(Struct, frozen=True, kw_only=True):
    """How far the checkpoint is from the model that it was made from."""

    source: str
    revision: str | None = None
    weights: WeightSummary | None = None
    outputs: OutputSummary | None = None
    # Empty unless several models were compared.
    outputs_by_model: dict[str, OutputSummary] = {}


class ComponentVerdict(Struct, frozen=True):
    """The verdict that one model of a source would get by itself, such as the VAE of a pipeline."""

    name: str
    verdict: Verdict


class UnmatchedEntry(Struct, frozen=True):
    """An entry of the baseline whose fault was not found."""

    rule: str
    module: str
    tensor: str | None


class Report(Struct, frozen=True, kw_only=True):
    """The result of checking one source against one target."""

    source: str
    revision: str | None
    target: str
    verdict: Verdict
    findings: list[Finding]
    coverage: Coverage
    target_reason: str | None = None
    limit: float | None = None
    files: list[str] = []
    quantized_as: list[str] = []
    remarks: list[str] = []
    silenced: int = 0
    layers: list[LayerPeak] = []
    probe: ProbeSummary | None = None
    # None with --no-run.
    run: RunSummary | None = None
    # Why this target says nothing about the model, such as a format that the weights cannot be converted to.
    not_tried: str | None = None
    # What the verdict takes for granted, each as a sentence.
    assumptions: list[str] = []
    # Whether --probe could close an open question.
    probe_can_help: bool = False
    # None without --reference.
    reference: ReferenceSummary | None = None
    # Given only under a target that quantizes, for a model that is not quantized yet.
    advice: QuantizationAdvice | None = None
    # What `dtype-lint fix` would do.
    repairs: list[Repair] = []
    # The error that stopped the reading midway. The findings stand, and there may be others. None for a finished check.
    incomplete: str | None = None
    # The model that --base named for the adapter to be merged into.
    base: str | None = None
    # Empty unless the source has several models.
    components: list[ComponentVerdict] = []
    # The config file that the options came from.
    config: str | None = None
    # The five questions. Empty only in a report that version 0.1 wrote.
    questions: dict[QuestionName, Question] = {}
    # The GPU and the engine that --gpu and --engine named.
    gpu: str | None = None
    engine: str | None = None
    # Whether only findings that the baseline accepts keep the verdict from `pass`. No gate stops such a checkpoint.
    passes_with_baseline: bool = False
    # Empty unless the baseline names this source, and every tensor was read.
    unmatched_baseline_entries: list[UnmatchedEntry] = []
    # The size of the weights once they are converted to the target. It is an estimate where `advice` is given.
    weight_bytes: int | None = None
    # A command that checks fp16, if no target or GPU was named and a measured value is past the fp16 limit.
    fp16_command: str | None = None
    # The SHA-256 of the weights and configs, as a model card gives it. None unless it was asked for and all were read.
    digest: str | None = None

    @property
    def measured(self) -> ProbeSummary | RunSummary | None:
        """The probe's measurements where it ran, and else those of the run."""
        return self.probe if self.probe and self.probe.inputs else self.run

    def count(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def fails(self, on: FailOn = "error") -> bool:
        """Whether a gate set to `on` should stop this checkpoint. Every gate stops an incomplete check."""
        if self.incomplete is not None:
            return True
        if self.passes_with_baseline:
            return False
        return VERDICTS.index(self.verdict) <= ("error", "warning", "unproven").index(on)


def verdict_of(
    questions: Mapping[QuestionName, Question], reported: Sequence[Finding], silenced: Sequence[Finding]
) -> Verdict:
    """Silencing an error or a warning stops it from failing a gate, but the checkpoint can then no longer pass."""
    severities = {finding.severity for finding in reported}
    if "error" in severities:
        return "fail"
    if "warning" in severities:
        return "warn"
    is_answered = all(questions[name].state != "open" for name in QUESTIONS)
    return "pass" if is_answered and all(finding.severity == "note" for finding in silenced) else "unproven"


class SourceFailure(Struct, frozen=True):
    """A source that could not be checked, or not to its end."""

    source: str
    message: str


class Run(Struct, frozen=True, kw_only=True):
    """The reports of one run, one for each source and target."""

    schema_version: Literal[1]
    tool_version: str
    reports: list[Report]
    errors: list[SourceFailure]

    @property
    def unchecked(self) -> list[SourceFailure]:
        """The failures that left not even an incomplete report."""
        reported = {report.source for report in self.reports}
        return [failure for failure in self.errors if failure.source not in reported]
