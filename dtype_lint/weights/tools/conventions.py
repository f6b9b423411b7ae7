"""How a checkpoint's names, axes and values differ from those that transformers has for the same model."""

from collections.abc import Sequence

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.weights.weight import Weight


class Conventions:
    """This class is for a checkpoint in which nothing differs. A tool that converts models has a subclass."""

    # The tool's name, for messages. If it is set, any weight may have been renamed, split or joined, and
    # GPT-2's Conv1D is stored as a linear layer.
    converter: str | None = None

    def __init__(self, component: Component, weights: Sequence[Weight]) -> None:
        self._component = component
        self._weights = weights

    def has_raised_gain(self, weight: Weight) -> bool:
        """Whether it holds 1 + weight, for a norm that adds the 1 itself in transformers."""
        return False

    def is_rescaled(self, weight: Weight) -> bool:
        """Whether it was multiplied by factors that cannot be undone here."""
        return False

    def has_channels_last(self, weight: Weight) -> bool:
        """Whether it is a convolution's kernel with the input channels last, where torch has them second."""
        return False

    def has_reordered_rows(self, weight: Weight) -> bool:
        return False

    def is_stored_differently(self, weight: Weight) -> bool:
        """Whether a change that was trained in transformers cannot simply be added to it."""
        return self.has_channels_last(weight) or self.has_raised_gain(weight) or self.is_rescaled(weight)

    @property
    def is_text_only(self) -> bool:
        """Whether the towers of a multimodal model were left out on purpose."""
        return False

    def leaves_out(self, original: Weight) -> bool:
        """Whether the tool drops this weight of the text model that it converts."""
        return False

    def names_in_transformers(self, name: str, base_prefix: str) -> list[str]:
        """Other names that a stored weight may have there. `base_prefix` is the class's `base_model_prefix`."""
        return []

    @staticmethod
    def mixture_names(gate: str) -> list[str]:
        """If this is the tool's name for a stack of gate projections: what transformers may call their mixture."""
        return []
