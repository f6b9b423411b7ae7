"""The torch scripts that dtype-lint is compared with: `python -m benchmarks.alternatives NAME FOLDER`."""

import sys
from pathlib import Path

import torch


def torch_loop(folder):
    from safetensors import safe_open

    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 - not a dict
                tensor = file.get_tensor(name)
                print(name, bool(tensor.isfinite().all()), float(tensor.abs().max()))


def float32_forward(folder):
    """Load the whole model and run the token ids that the probe runs on a model with no tokenizer."""
    from transformers import AutoModelForCausalLM

    from dtype_lint.observe.probe.inputs import built_in

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.tensor(list(built_in.token_ids(model.config.vocab_size, built_in.TEXT_TOKENS).values()))
    with torch.inference_mode():
        print(model(input_ids=ids, use_cache=False).logits.shape)


if __name__ == "__main__":
    {"torch-loop": torch_loop, "float32-forward": float32_forward}[sys.argv[1]](Path(sys.argv[2]))
