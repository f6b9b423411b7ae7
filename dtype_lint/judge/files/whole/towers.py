"""Stacks that are gone altogether, so that there is nothing left to count."""

import re
from collections.abc import Iterator

from dtype_lint.judge.files.whole.counts import is_draft, whole_number
from dtype_lint.judge.files.whole.ends import class_with_head
from dtype_lint.judge.files.whole.fault import Fault, HeaderFacts
from dtype_lint.judge.files.whole.stacks import Outline
from dtype_lint.knowledge.anatomy import has_part
from dtype_lint.weights.ends import text_config

# As in `layer_0`, and EAGLE's `midlayer`.
_NAMES_A_LAYER = re.compile(r"\d|layer\.|block")
_NAMES_VISION = re.compile(r"vis|vit|image|img|patch")


def check(facts: HeaderFacts, outline: Outline) -> Iterator[Fault]:
    model, rule = outline.model, facts.rule("missing-layer")
    config, architecture = model.component.config, class_with_head(model)
    if not architecture:
        return
    stacks = [stack.name for stack in outline.stacks if not is_draft(stack.name)]
    if not outline.stacks:
        is_promised = whole_number(text_config(model.component).get("num_hidden_layers"))
        if is_promised and not any(_NAMES_A_LAYER.search(model.local(weight.name)) for weight in model.weights):
            yield Fault(rule.finding("no-layers", what="the stack of layers", architecture=architecture))
    elif len(stacks) == 1 and architecture.endswith("ForConditionalGeneration"):
        vision = config.get("vision_config")
        if config.get("is_encoder_decoder"):
            for present, absent in (("encoder", "decoder"), ("decoder", "encoder")):
                if has_part(stacks[0], [present]):
                    module = stacks[0].partition(present)[0] + absent
                    yield Fault(rule.finding("no-layers", module, what=module, architecture=architecture))
        elif isinstance(vision, dict) and whole_number(vision.get("depth") or vision.get("num_hidden_layers")):
            roots = {weight.place.stack or weight.module for weight in model.weights}
            if not config.get("language_model_only") and not any(map(_NAMES_VISION.search, roots)):
                yield Fault(rule.finding("tower", architecture=architecture))
