"""Whether a model's head predicts text from text alone, so that its predictions can be judged."""

import inspect
import re
from typing import Any, Literal

from transformers.models.auto import modeling_auto

from dtype_lint.observe.probe.loading.model import LazyModel

# Which token the logits at a position are for. An encoder-decoder has "own_token": its decoder's input is shifted.
Predicts = Literal["next_token", "own_token"]

_CROSS_ATTENTION = re.compile(r"cross_?att|encoder_attn")
# These write only in another language than they read.
_TRANSLATORS = ("marian", "fsmt")


def writes_no_text(lazy: LazyModel) -> bool:
    """Whether it has no head or reads no tokens, whatever the name of its class suggests."""
    parameters = inspect.signature(lazy.module.forward).parameters
    return bool(lazy.headless_class) or parameters.keys().isdisjoint(("input_ids", "decoder_input_ids"))


def what_it_predicts(lazy: LazyModel, *, has_chat: bool) -> Predicts | None:
    """None wherever a healthy model might predict English text badly."""
    module, config = lazy.module, lazy.module.config
    parameters = inspect.signature(module.forward).parameters
    if lazy.filled or writes_no_text(lazy) or "input_ids" not in parameters:
        return None
    if getattr(config, "is_encoder_decoder", False):
        takes_media = not parameters.keys().isdisjoint(("pixel_values", "input_features", "input_values"))
        is_judged = _is_for("SEQ_TO_SEQ_CAUSAL_LM", module) and not takes_media
        return "own_token" if is_judged and config.model_type not in _TRANSLATORS else None
    if any(_CROSS_ATTENTION.search(path) for path, _ in module.named_modules()):
        return None  # This decoder was trained to read an encoder's output.
    if any(getattr(config, tower, None) is not None for tower in ("vision_config", "audio_config")):
        # A model that chats can do without an image. One that only captions or transcribes cannot.
        is_assistant = has_chat and getattr(config, "vision_config", None) is not None
        is_generator = _is_for("IMAGE_TEXT_TO_TEXT", module) or _is_for("CAUSAL_LM", module)
        return "next_token" if is_assistant and is_generator else None
    is_encoder = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if _is_for("CAUSAL_LM", module):
        # XLNet, and encoders with a causal head, see later tokens or not depending on how they are called.
        return None if is_encoder or "perm_mask" in parameters else "next_token"
    has_masked_head = _is_for("MASKED_LM", module) or (is_encoder and _is_for("PRETRAINING", module))
    return "own_token" if has_masked_head and module.get_output_embeddings() is not None else None


def _is_for(task: str, module: Any) -> bool:
    return type(module).__name__ in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").values()
