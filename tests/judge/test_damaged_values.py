"""Values that no training leaves: zeros from a broken copy, and untrained tokens. The rules' cases hold more."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import dtype_lint
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.scan.zero_runs import SHORTEST_RUN, ZeroRunTally
from dtype_lint.weights.layouts.plain import plain_weight
from tests.support.checkpoints import QUANTIZED, edited, noise, save
from tests.support.running import only, serious

CHECKPOINTS = sorted(path for path in QUANTIZED.iterdir() if path.is_dir())
LLAMA = QUANTIZED / "llama-bf16"


def spans_in(file):
    with file.open("rb") as stream:
        size = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(size))
    header.pop("__metadata__", None)
    return {name: range(*(8 + size + end for end in entry["data_offsets"])) for name, entry in header.items()}


def overwrite(file, offset, data):
    with file.open("r+b") as stream:
        stream.seek(offset)
        before = stream.read(len(data))
        stream.seek(offset)
        stream.write(data)
    return before


@pytest.mark.parametrize("seed", range(20))
def test_runs_are_those_that_a_regular_expression_finds_however_the_reads_fall(seed):
    rng = np.random.default_rng(seed)
    raw = rng.integers(1, 256, 60_000, np.uint8)
    for start in rng.integers(-2000, raw.size, 6):
        raw[max(start, 0) : max(start + rng.integers(8000), 0)] = 0
    tensor = Tensor("w", "I8", (600, 100), "file", 0, raw.size)
    first, second = ZeroRunTally(plain_weight(tensor)), ZeroRunTally(plain_weight(tensor))
    edges = [0, *sorted(rng.integers(raw.size, size=11).tolist()), raw.size]
    for number in range(12):
        (first if number < 6 else second).add(tensor, edges[number], raw[edges[number] : edges[number + 1]])
    first.merge(second)
    runs = [range(*match.span()) for match in re.finditer(b"\0+", raw.tobytes())]
    expected = [run for run in runs if len(run) >= SHORTEST_RUN or run.start == 0 or run.stop == raw.size]
    assert list(first.finish().runs) == expected


@pytest.mark.parametrize("source", CHECKPOINTS, ids=lambda path: path.name)
def test_zeroed_bytes_are_one_error_in_every_layout(source, tmp_path):
    file = shutil.copytree(source, tmp_path / "copy") / "model.safetensors"
    name, span = max(
        ((name, span) for name, span in spans_in(file).items() if "layers.1" in name), key=lambda item: len(item[1])
    )
    overwrite(file, span.start + 1048, bytes(2560))
    found = only(serious(dtype_lint.check(file.parent, "bf16")))
    assert (found.rule, found.severity, found.tensor) == ("zero-run", "error", name)


@pytest.mark.parametrize("target", ["fp32", "bf16", "fp16", "fp8", "nvfp4"])
def test_a_model_of_zeros_is_one_error(target, tmp_path):
    def clear(tensors):
        for tensor in tensors.values():
            tensor[...] = 0

    report = dtype_lint.check(edited(LLAMA, tmp_path, clear), target)
    found = only(serious(report))
    assert (report.verdict, found.rule) == ("fail", "zero-run")
    assert {effect.rule for effect in found.folded} >= {"all-zeros"}


@pytest.mark.parametrize("target", ["fp32", "bf16", "fp16", "fp8", "nvfp4"])
def test_an_absurd_value_is_one_error(target, tmp_path):
    def plant(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][5, 7] = 3e30

    found = only(serious(dtype_lint.check(edited(LLAMA, tmp_path, plant), target)))
    assert found.rule == ("cast-overflow" if target == "fp16" else "absurd-value")
    assert "bf16" not in found.fix


@pytest.mark.parametrize("kept", [0.5, 0.1, 0.001, "2:4"])
def test_pruned_weights_get_no_warning(kept, tmp_path):
    shape = (1024, 512)
    mask = np.arange(shape[1]) % 4 < 2 if kept == "2:4" else np.random.default_rng(1).random(shape) < kept
    matrix = np.where(mask, noise(*shape), 0).astype(noise(1).dtype)
    matrix[100:110] = 0
    assert serious(dtype_lint.check(save(tmp_path, {"mlp.up_proj.weight": matrix}), "bf16")) == []


TOKENS = ["<|begin|>", "<|header|>", "<|eot|>", "<|call|>", "<image>", "<pad>", "<|reserved|>", "<|commented|>"]
SYNTHETIC_TEMPLATE = """{{ bos_token }}{# <|commented|> #}
{% for message in messages %}{% generation %}
  {% if message.tool_calls %}{{ '<|call|>' }}
  {% else %}<|header|>{{ message.content | replace('<image>', '') }}{% endif %}
  {% set end = '<|eot|>' %}{{ end }}
{% endgeneration %}{% endfor %}"""


@pytest.mark.parametrize(
    ("token", "severities"),
    list(zip(TOKENS, [["warning"]] * 3 + [["note"]] * 2 + [[], [], ["note"]], strict=True)),
)
def test_an_untrained_token_matters_as_far_as_the_template_uses_it(token, severities, tmp_path):
    def fade(tensors):
        tensors["model.embed_tokens.weight"][40 + TOKENS.index(token)] = 1e-21

    folder = edited(LLAMA, tmp_path, fade)
    settings = {
        "added_tokens_decoder": {40 + number: {"content": text} for number, text in enumerate(TOKENS)},
        "bos_token": "<|begin|>",
        "pad_token": "<pad>",
        "chat_template": SYNTHETIC_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    findings = dtype_lint.check(folder, "bf16").findings
    assert [found.severity for found in findings] == severities
    assert all(token in found.message for found in findings)


@pytest.mark.hub
@pytest.mark.parametrize("repo", ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"])
def test_two_zeroed_mib_of_a_real_model_are_found_and_named(repo, tmp_path):
    file = Path(shutil.copyfile(hf_hub_download(repo, "model.safetensors"), tmp_path / "model.safetensors"))
    assert dtype_lint.check(tmp_path, "bf16").findings == []
    spans, size = spans_in(file), 2 << 20
    first = min(span.start for span in spans.values())
    for offset in np.random.default_rng(0).integers(first, file.stat().st_size - size, 3).tolist():
        before = overwrite(file, offset, bytes(size))
        hit = {name for name, span in spans.items() if span.start < offset + size and offset < span.stop}
        assert only(serious(dtype_lint.check(tmp_path, "bf16"))).tensor in hit
        overwrite(file, offset, before)
    file.unlink()
