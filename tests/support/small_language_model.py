"""A synthetic Llama, built by hand so that it repeats a phrase, with a tokenizer of whole words."""

import json

import numpy as np

from tests.support.checkpoints import noise, save
from tests.support.static_export import export_fp8

SENTENCE = [
    "Once",
    "upon",
    "a",
    "time",
    "there",
    "was",
    "little",
    "girl",
    "who",
    "loved",
    "playing",
    "outside",
    "every",
    "day",
    ".",
    "one",
]
PHRASE = ["purple", "lantern", "quiet", "harbor", "copper", "kettle"]
SPECIAL = ["<unk>", "<s>", "<user>", "<assistant>"]
WORDS = [*SPECIAL, *SENTENCE, *PHRASE, "The", "def", "(", "1", "Repeat", "these", "words", ":", "bell"]
WORDS += [f"word{number}" for number in range(2000 - len(WORDS))]
TEMPLATE = "{{ bos_token }}{% for message in messages %} <{{ message.role }}> {{ message.content }}{% endfor %}"
WIDTH = 64
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": len(WORDS),
    "tie_word_embeddings": False,
}


def tensors():
    """The layers add little, and the head's row for each word is the embedding of the word before it."""
    embedding = noise(len(WORDS), WIDTH, scale=1, seed=1, dtype=np.float32)
    head = noise(len(WORDS), WIDTH, scale=0.4, seed=2, dtype=np.float32)
    for before, word in zip(PHRASE, [*PHRASE[1:], PHRASE[0]], strict=True):
        head[WORDS.index(word)] = 0.4 * embedding[WORDS.index(before)]
    made = {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": head,
        "model.norm.weight": np.ones(WIDTH, np.float32),
    }
    shapes = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {"mlp.gate_proj": (96, WIDTH), "mlp.up_proj": (96, WIDTH), "mlp.down_proj": (WIDTH, 96)}
    for layer in range(2):
        for seed, (name, shape) in enumerate(shapes.items(), 10 * layer):
            made[f"model.layers.{layer}.{name}.weight"] = noise(*shape, seed=seed, dtype=np.float32)
        for norm in ("input", "post_attention"):
            made[f"model.layers.{layer}.{norm}_layernorm.weight"] = np.ones(WIDTH, np.float32)
    return made


def write(folder, weights, config=None, template=None):
    save(folder, weights, CONFIG | (config or {}))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    start, first = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": token, **flags} for id, token in enumerate(SPECIAL)],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [SPECIAL.index("<s>")], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "WordPiece",
            "vocab": {word: id for id, word in enumerate(WORDS)},
            "unk_token": "<unk>",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"bos_token": "<s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def export_with_static_scales(folder, template=None, change=lambda _: None):
    """The folders of an FP8 export and of its source. Its head is quantized too, and alone decides its text."""
    weights = tensors()
    change(weights)
    source = write(folder / "source", weights, template=template)
    modules = [name.removesuffix(".weight") for name in weights if name.endswith(("_proj.weight", "lm_head.weight"))]
    ranges = {module: {"o_proj": 0.7, "down_proj": 0.15}.get(module.rpartition(".")[2], 5) for module in modules}
    cache = {f"model.layers.{layer}.self_attn.{kind}_scale": 2 for layer in range(2) for kind in "kv"}
    return export_fp8(source, folder / "export", ranges, cache), source


def rotated(weights, scale=1):
    """The same model with its residual stream rotated, and multiplied by `scale`."""
    rotation = np.linalg.qr(noise(64, 64, dtype=np.float32))[0]
    weights = dict(weights)
    for name, values in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weights[name] = scale * rotation.T @ values
        elif values.ndim == 2:
            weights[name] = values @ rotation * (scale if "embed" in name else 1)
    return weights


def rotated_without_a_head(folder, **changed):
    """The folders of a rotated base model and of its source, whose gains the rotation folds into the matrices."""
    folded, config = tensors(), {"architectures": ["LlamaModel"]}
    del folded["lm_head.weight"]
    source, gain = dict(folded), 1 + noise(WIDTH, scale=0.2, dtype=np.float32)
    for name, values in folded.items():
        if "norm" in name:
            source[name] = gain
        elif name.endswith(tuple(f"{reader}_proj.weight" for reader in ("q", "k", "v", "gate", "up"))):
            source[name] = values / gain
    return write(folder / "out", rotated(folded) | changed, config), write(folder / "source", source, config)
