"""A pattern, as a rule file gives it."""

from typing import Annotated, Any

from msgspec import Meta

from dtype_lint.flow.pattern.step import EachLayer, walk
from dtype_lint.util.validation import RuleId, Strict

UNSUPPORTED = "unsupported_if"


class Block(Strict, kw_only=True):
    """Steps that a flow can `use`. In them, `$name` stands for an argument."""

    summary: str = ""
    # The arguments that must be given, and the others with their defaults.
    requires: list[str] = []
    options: dict[str, Any] = {}
    flow: Annotated[list[Any], Meta(min_length=1)]


class Pattern(Strict, kw_only=True):
    """A flow of ops over named tensors, whose intermediate values are bounded."""

    id: RuleId
    summary: str = ""
    explanation: str = ""
    # With model types, the wiring counts as known only for those. Without, the names alone decide.
    model_types: list[str] = []
    # Further model types, each with the defaults and settings in which it differs, and any `unsupported_if` of its own.
    families: dict[str, dict[str, Any] | None] = {}
    # What reports call it, if it is one part of a model, such as "the vision tower".
    part: str = ""
    # The section of the config that describes it. The model types are then those of the whole config.
    section: str | None = None
    without_config: bool = False
    # Whether it describes transformers' own classes, so that it proves nothing of a repo that brings its own code.
    stock_code_only: bool = False
    # Whether the flow is the whole forward pass. It is then run, and a tensor that it needs must be there.
    exact: bool = False
    # The config keys that formulas read and that have no default. With this or `families`, other names are mistakes.
    config_keys: list[str] | None = None
    # Values for the keys that a config leaves out, and names for values that are worked out from the config.
    defaults: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    # Formulas that hold for a model whose arithmetic the flow does not describe.
    unsupported_if: list[Any] = []
    # The most tokens for which the flow is exact, as a number or a formula.
    longest_input: Any = None
    match: list[str] = []
    unless: list[str] = []
    # Engines and the versions of each that run the flagged step in fp32.
    fixed_in: dict[str, str] = {}
    sources: list[str] = []
    blocks: dict[str, Block] = {}
    flow: Annotated[list[Any], Meta(min_length=1)]
    # The flow of the model's draft layer, for speculative decoding. It is bound apart from the model's own.
    draft: list[Any] = []

    def layer_loops(self) -> list[EachLayer]:
        return [step for step, _ in walk(self.flow, branches=True) if isinstance(step, EachLayer)]
