"""What to expect from quantizing a model, and what to leave out. These types are part of the JSON report."""

from typing import Literal

from msgspec import Struct

from dtype_lint.results.outputs import OutputSummary


class RankedModules(Struct, frozen=True, kw_only=True):
    """One module, or several that engines load as one and that must be quantized alike."""

    # Each is a name, in which `*` stands for the number of any expert.
    modules: list[str]
    # The relative error of the weights, and of the inputs if they are quantized too.
    weight_error: float
    input_error: float | None = None
    # The largest input value, divided by the root mean square of a typical token's.
    input_outlier: float | None = None
    # The estimated share of all the error that quantizing adds to the residual stream.
    share: float | None = None
    # How much larger the checkpoint is if they are left as stored.
    extra_bytes: int


class QuantizationAdvice(Struct, frozen=True, kw_only=True):
    """An estimate. It has no effect on the verdict, unless --max-kl is given."""

    # Over the matrices that a quantizer takes: the length of the change, relative to the length of the matrix.
    median_error: float
    worst_error: float
    worst_module: str
    ranked_by: Literal["activations", "weights"]
    # Why the ranking has no activations, or which modules it does not cover.
    remark: str | None = None
    # The worst first. All of them are in the ignore lists.
    ranking: list[RankedModules]
    # For `ignore` in an llm-compressor recipe, and as `quantizer_name` patterns to disable in ModelOpt.
    llm_compressor_ignore: list[str]
    modelopt_ignore: list[str]
    # The size if the ranked modules are quantized too, and what leaving them out adds to it.
    quantized_bytes: int
    extra_bytes: int
    # With --deep: how far the outputs would move if the ranked modules were quantized too.
    kl_divergence: float | None = None
    outputs: OutputSummary | None = None
