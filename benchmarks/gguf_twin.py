"""A synthetic Llama for llama.cpp, in the shapes of a checkpoint: `python -m benchmarks.gguf_twin TYPE FOLDER FILE`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def write(kind, config, path):
    hidden, inner, vocabulary = (config[key] for key in ("hidden_size", "intermediate_size", "vocab_size"))
    shared = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(vocabulary)

    layer = {"attn_q": (hidden, hidden), "attn_k": (shared, hidden), "attn_v": (shared, hidden)}
    layer |= {"attn_output": (hidden, hidden), "ffn_gate": (inner, hidden), "ffn_up": (inner, hidden)}
    layer |= {"ffn_down": (hidden, inner), "attn_norm": (hidden,), "ffn_norm": (hidden,)}
    shapes = {"token_embd": (vocabulary, hidden), "output": (vocabulary, hidden), "output_norm": (hidden,)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in layer.items()}
    rng, matrices = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.full(shape, 0.4, np.float32))
            continue
        if shape not in matrices:
            rows = gguf.quantize(0.02 * rng.standard_normal((64, shape[1]), np.float32), kind)
            matrices[shape] = np.tile(rows, (shape[0] // 64, 1))
        writer.add_tensor(f"{name}.weight", matrices[shape], raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    kind, folder, path = sys.argv[1:]
    write(gguf.GGMLQuantizationType[kind], json.loads(Path(folder, "config.json").read_text()), path)
