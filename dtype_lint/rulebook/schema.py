"""The three kinds of rule: checks, patterns and advisories."""

import re
from typing import Annotated

from msgspec import Meta

from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.results.findings import Evidence, Severity
from dtype_lint.util.validation import RuleId, Strict


class Threshold(Strict):
    value: float
    reason: str


class Outcome(Strict):
    """One kind of finding that a check can make. The texts are templates over the facts that the check supplies."""

    severity: Severity
    message: str
    evidence: Evidence | None = None
    how: str | None = None
    effect: str | None = None
    fix: str | None = None


class Check(Strict, kw_only=True):
    """The words and thresholds of a check. Its mechanism is in `dtype_lint.judge`."""

    id: RuleId
    summary: str
    evidence: Evidence
    explanation: str
    # Whether it is checked only with --reference.
    needs_reference: bool = False
    thresholds: dict[str, Threshold] = {}
    # Rules whose finding, on a tensor that this rule's finding was derived from, is its cause.
    effect_of: list[str] = []
    how: str = ""
    effect: str = ""
    fix: str = ""
    outcomes: dict[str, Outcome]

    def threshold(self, name: str) -> float:
        return self.thresholds[name].value


class Tuning(Strict):
    """New values for some thresholds of a shipped check."""

    id: RuleId
    thresholds: dict[str, float]


class Circumstances(Strict):
    """When an advisory applies. Every condition that is given must hold."""

    model_types: list[str] = []
    # Config keys, each with the values that match.
    config: dict[str, list[bool | float | str | None]] = {}
    # Ends of tensor names, for models that have no config.
    tensors: list[str] = []
    dtype: str | None = None
    scheme: str | None = None
    # The config's quant_method, such as compressed-tensors.
    method: str | None = None
    experts: bool | None = None
    # Whether any quantized weight has an input scale.
    input_scales: bool | None = None
    gpus: list[str] = []
    engines: dict[str, str] = {}
    # Engines that avoid the fault by themselves.
    except_engines: list[str] = []
    eager_attention: bool = False
    fp8_cache: bool = False
    # Some F32 tensor starts at a position in its file that is not a multiple of 4.
    misaligned_f32: bool = False
    # A condition that no option tells us, in words. It makes the finding a note.
    only_with: str | None = None


class Advisory(Strict, kw_only=True):
    """A fault that others reported on a model family, a GPU or an engine."""

    id: RuleId
    summary: str
    explanation: str = ""
    when: Circumstances
    effect: str = ""
    # `{wider}` stands for bf16, or for fp32 on a GPU that has no bf16. Other braces are left as they are.
    remedy: str
    # Whether a proof or a measurement of the checkpoint can take its place.
    measurable: bool = False
    sources: Annotated[list[str], Meta(min_length=1)]

    def remedy_with(self, wider: str) -> str:
        """One remedy to a line. A sentence that its author wrapped over several lines is joined again."""
        unwrapped = re.sub(r"^(\S.*[^\s.:!?])\n(?=\S)", r"\1 ", self.remedy.strip(), flags=re.MULTILINE)
        return unwrapped.replace("{wider}", wider)


Rule = Check | Pattern | Advisory
