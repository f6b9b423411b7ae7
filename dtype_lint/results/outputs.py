"""How far a model's outputs are from its reference's. This type is part of the JSON report."""

from typing import Literal

from msgspec import Struct

# Logits over a vocabulary, the scores of a classifier or a reranker, one vector for each text, or anything else.
OutputKind = Literal["logits", "scores", "embeddings", "vectors"]


class OutputSummary(Struct, frozen=True, kw_only=True):
    """Both models were run on the same inputs, unless `not_compared` says why they were not."""

    not_compared: str | None = None
    # Whether they were not compared because the reference runs and this checkpoint does not. `compared_by` is then
    # set if the checkpoint failed while it ran, and None if nothing could start it.
    only_reference_runs: bool = False
    # `run` is the forward pass in numpy, and `probe` the one in transformers.
    compared_by: Literal["run", "probe"] | None = None
    # If only a part of the model could be run: the module whose output was compared.
    compared_at: str | None = None
    inputs: list[str] = []
    # The user's inputs that were not compared.
    left_out: list[str] = []
    # The number of output vectors that were compared: one for each token, patch, frame or image.
    tokens: int = 0
    # The relative L2 error of the logits, each token's mean taken off, or else of the final outputs. Where several
    # kinds of input were run, it is the largest. It is infinite if the model's outputs are not finite.
    relative_error: float | None = None
    # The mean over tokens, in nats, and the share of tokens at which both make the same first choice.
    kl_divergence: float | None = None
    top_token_agreement: float | None = None
    # For a model with no language head: the relative error of the final outputs.
    hidden_state_error: float | None = None
    # Whether `hidden_state_error` is that of the angles between tokens, which rotating a model does not change.
    by_angles: bool = False
    # The first layer after which the residual streams are far apart, and their distance after each layer.
    parts_at: str | None = None
    layers: dict[str, float] = {}
    kind: OutputKind | None = None
    # What was rounded besides the weights, as the engine rounds it, such as "FP8 inputs".
    rounded: list[str] = []
    # The standard error of `kl_divergence`, and the divergence that 99% of tokens stay under.
    kl_standard_error: float | None = None
    kl_99th_percentile: float | None = None
    # Only for a model that continues a text.
    perplexity: float | None = None
    reference_perplexity: float | None = None
    # For scores: the share of pairs that stay in their order. For embeddings: the share of texts that keep their
    # nearest neighbour. Only those count that are clear in the reference.
    order_agreement: float | None = None
    # For the images that a VAE decodes: the lowest peak signal-to-noise ratio, in dB. None if none differs.
    psnr: float | None = None

    @property
    def compared_values(self) -> str:
        """What `hidden_state_error` is the error of."""
        if self.by_angles:
            return "the angles between the rotated hidden states"
        if self.compared_at:
            return f"the outputs of {self.compared_at}"
        return f"the {self.kind}" if self.kind in ("scores", "embeddings") else "the final outputs"

    @property
    def agreement_in_words(self) -> str | None:
        if self.top_token_agreement is not None:
            return f"{self.top_token_agreement:.0%} of top tokens agree"
        if self.psnr is not None:
            return f"the worst decoded image has a PSNR of {self.psnr:.0f} dB"
        if self.order_agreement is None:
            return None
        what = "pairs keep their order" if self.kind == "scores" else "texts keep their nearest neighbour"
        return f"{self.order_agreement:.0%} of {what}"

    @property
    def distance(self) -> float:
        """The figure that the thresholds apply to."""
        return self.kl_divergence or self.hidden_state_error or 0.0
