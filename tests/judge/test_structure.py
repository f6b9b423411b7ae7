"""Layers, experts and heads that are missing, beyond the cases beside each rule. All checkpoints here are synthetic."""

import os
import subprocess
import sys

import pytest

import dtype_lint
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import QUANTIZED, edited
from tests.support.downloads import downloaded_or_skip
from tests.support.headers import header_findings, of_shapes, opened, without
from tests.support.running import COMMAND, only, process, serious

LLAMA = QUANTIZED / "llama-bf16"
BLOCK = ("norm", "attn.q_proj", "attn.k_proj", "attn.v_proj", "attn.o_proj", "ffn.expand", "ffn.shrink")


def stack(name, count, modules=BLOCK):
    return {f"{name}.{layer}.{module}.weight": (8, 8) for layer in range(count) for module in modules}


def found(shapes, config, *removed):
    checkpoint = of_shapes(shapes, config)
    for prefix in removed:
        checkpoint = without(checkpoint, prefix)
    return [(finding.severity, finding.module) for finding in header_findings(checkpoint)]


@pytest.fixture
def short(tmp_path):
    def drop(tensors):
        for name in [name for name in tensors if "layers.1." in name]:
            del tensors[name]

    return edited(LLAMA, tmp_path / "short", drop)


@pytest.mark.parametrize("options", [{}, {"target": "fp16"}, {"target": "nvfp4"}, {"include": "lm_head"}])
def test_a_missing_layer_is_one_finding(short, options):
    finding = only(serious(dtype_lint.check(short, **options)))
    assert (finding.rule, finding.module, finding.folded) == ("missing-layer", "model.layers.1", [])


def test_leaving_tensors_out_of_the_scan_does_not_make_them_missing():
    assert serious(dtype_lint.check(LLAMA, "fp16", exclude="layers.1,lm_head")) == []


def test_each_tower_is_counted_by_its_own_config():
    shapes = stack("model.layers", 4) | stack("visual.blocks", 3) | stack("connector.layers", 2)
    config = {"text_config": {"num_hidden_layers": 4}, "vision_config": {"depth": 3}}
    assert found(shapes, config) == []
    assert found(shapes, config, "model.layers.3.") == [("error", "model.layers.3")]
    assert found(shapes, config, "visual.blocks.2.") == [("error", "visual.blocks.2")]


def test_a_stack_that_is_gone_altogether():
    config = {"model_type": "mbart", "architectures": ["MBartForConditionalGeneration"], "is_encoder_decoder": True}
    shapes = stack("model.encoder.layers", 2) | stack("model.decoder.layers", 2) | {"model.shared.weight": (100, 8)}
    assert found(shapes, config) == []
    assert found(shapes, config, "model.decoder") == [("error", "model.decoder")]
    assert found(shapes, config | {"num_hidden_layers": 2}, "model.decoder", "model.encoder") == [("error", "")]
    config = {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"], "vision_config": {"depth": 2}}
    shapes = stack("model.layers", 2) | stack("visual.blocks", 2)
    assert found(shapes, config) == []
    assert found(shapes, config, "visual") == [("warning", "")]


def test_the_blocks_of_each_stage_are_counted():
    shapes = stack("encoder.stages.0.layers", 2) | stack("encoder.stages.1.layers", 3)
    assert found(shapes, {"depths": [2, 3]}) == []
    assert found(shapes, {"depths": [2, 4]}) == [("error", "encoder.stages.1.layers.3")]


@pytest.mark.parametrize(
    ("removed", "config", "expected"),
    [
        (["2.ffn.expand"], {}, [("error", "layers.2.ffn.expand")]),
        (["0.ffn.expand"], {}, [("warning", "layers.0.ffn.expand")]),
        (["0.attn.o_proj"], {}, [("error", "layers.0.attn.o_proj")]),
        (["2.attn"], {}, [("error", "layers.2.attn")]),
        (["2.attn"], {"layer_types": ["full", "full", "none", "full", "full"]}, []),
        (["1.attn", "3.attn"], {}, []),
        (["4.attn.k_proj", "4.attn.v_proj"], {"num_kv_shared_layers": 1}, []),
        (["2."], {"block_configs": [{"ffn": {"no_op": layer == 2}} for layer in range(5)]}, []),
    ],
)
def test_a_layer_is_compared_with_those_of_its_type(removed, config, expected):
    prefixes = (f"layers.{name}" for name in removed)
    assert found(stack("layers", 5), {"num_hidden_layers": 5} | config, *prefixes) == expected


def test_one_layer_of_another_shape():
    shapes, config = stack("layers", 4), {"num_hidden_layers": 4}
    assert found(shapes | {"layers.1.ffn.expand.weight": (4, 8)}, config) == [("error", "layers.1.ffn.expand")]
    wider_first = {"layers.0.ffn.expand.weight": (16, 8), "layers.0.ffn.shrink.weight": (8, 16)}
    assert found(shapes | wider_first, config) == []


def test_a_base_model_that_names_the_class_with_a_head():
    config = {"architectures": ["Qwen3ForCausalLM"], "tie_word_embeddings": False, "vocab_size": 100}
    config["model_type"] = "qwen3"
    shapes = stack("layers", 2) | {"embed_tokens.weight": (100, 8)}
    assert found(shapes, config) == [("warning", "lm_head")]
    assert found({f"model.{name}": shape for name, shape in shapes.items()}, config) == [("error", "lm_head")]


@pytest.mark.parametrize("value", [None, "2", -1, True, 2.5, [], [{}] * 3, [[]], 10**30])
def test_config_values_of_the_wrong_type(value):
    keys = "depths block_configs layer_types num_kv_shared_layers architectures text_config vocab_size num_experts"
    config = dict.fromkeys(keys.split(), value) | {"num_hidden_layers": 3}
    assert only(found(stack("layers", 2), config))[1] == "layers.2"


def test_the_preview_comes_before_the_scan_and_follows_the_selection(short):
    events = []

    def progress(label, total):
        events.append("scan")
        return no_progress(label, total)

    def preview(source, findings):
        events.extend(finding.module for finding in findings)

    dtype_lint.check_all([short], "bf16,fp8", progress=progress, preview=preview)
    dtype_lint.check(short, ignore="missing-layer", progress=progress, preview=preview)
    assert events == ["model.layers.1", "scan", "scan"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_only_a_terminal_gets_the_preview(short):
    ours, theirs = os.openpty()
    shown = subprocess.run([*COMMAND, "check", short], stdout=subprocess.PIPE, stderr=theirs, check=False)
    os.close(theirs)
    text = os.read(ours, 4096)
    os.close(ours)
    piped = process("check", short)
    assert b"error[missing-layer] model.layers.1 is missing" in text
    assert (piped.stderr, piped.stdout) == (b"", shown.stdout)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("repo", "layers", "count", "matrix"),
    [
        ("openai/whisper-tiny", "model.decoder.layers", 4, "encoder_attn.k_proj"),
        ("facebook/bart-large-cnn", "model.encoder.layers", 12, "fc2"),
        ("distilbert/distilbert-base-uncased", "distilbert.transformer.layer", 6, "attention.v_lin"),
        ("facebook/dinov2-small", "encoder.layer", 12, "mlp.fc1"),
        ("facebook/wav2vec2-base-960h", "wav2vec2.encoder.layers", 12, "feed_forward.output_dense"),
        ("sentence-transformers/all-mpnet-base-v2", "encoder.layer", 12, "attention.attn.o"),
        ("microsoft/resnet-50", "resnet.encoder.stages.2.layers", 6, "layer.1.convolution"),
        ("google-t5/t5-small", "encoder.block", 6, "layer.0.SelfAttention.k"),
        ("EleutherAI/pythia-70m", "gpt_neox.layers", 6, "attention.query_key_value"),
    ],
)
def test_what_is_removed_from_a_real_model_is_named(repo, layers, count, matrix):
    downloaded_or_skip(repo, allow_patterns="config.json")
    checkpoint = opened(repo)
    assert header_findings(checkpoint) == []
    for layer in (0, count // 2, count - 1):
        for module, ending in ((f"{layers}.{layer}", "."), (f"{layers}.{layer}.{matrix}", ".weight")):
            assert only(header_findings(without(checkpoint, module + ending))).module == module
