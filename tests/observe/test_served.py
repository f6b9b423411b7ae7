"""The run rounds activations as the engine does, and a scale is judged by the damage that it does."""

import numpy as np
import pytest

import dtype_lint
from dtype_lint.scan.stream import WeightStream
from tests.support import small_language_model as small
from tests.support.checkpoints import BF16, E4M3, QUANTIZED, config_of, edited, load, save
from tests.support.repairing import edit_json
from tests.support.running import only, serious
from tests.support.static_export import export_fp8, with_ranges

DOWN = "model.layers.0.mlp.down_proj"


@pytest.fixture
def export(tmp_path):
    return small.export_with_static_scales(tmp_path, small.TEMPLATE)[0]


def about_files(report):
    return [each for found in report.findings for each in found.with_folded() if each.evidence != "advisory"]


@pytest.mark.parametrize("factor", [1, 8])
def test_a_healthy_export_passes_and_says_what_was_rounded(factor, export, tmp_path):
    report = dtype_lint.check(with_ranges(export, tmp_path / "wide", factor, "input_scale", "k_scale", "v_scale"))
    assert (report.verdict, about_files(report)) == ("pass", [])
    assert report.questions["output"].reason == "it predicts text, with FP8 inputs and an FP8 cache"


def test_a_scale_that_ruins_the_output_is_an_error_with_its_range_its_peak_and_its_damage(export, tmp_path):
    found = only(serious(dtype_lint.check(with_ranges(export, tmp_path / "out", 1 / 50, "lm_head.input_scale"))))
    assert (found.rule, found.severity, found.module) == ("calibration-error", "error", "lm_head")
    assert found.how.startswith("It covers values up to 0.1, real ones reach 3.")
    assert " in chats and " in found.how


def test_the_same_clipping_with_no_damage_is_a_warning_and_a_little_is_a_note(export, tmp_path):
    starved = dtype_lint.check(with_ranges(export, tmp_path / "out", 1 / 50, f"{DOWN}.input_scale"))
    assert [(found.severity, found.module) for found in about_files(starved)] == [("warning", DOWN)]

    def spike(weights):
        """Only the first token of a text gives the first MLP a large value."""
        start = weights["model.embed_tokens.weight"][small.WORDS.index("<s>")]
        weights["model.embed_tokens.weight"][small.WORDS.index("1")] = np.eye(small.WIDTH)[0] * np.linalg.norm(start)
        weights["model.embed_tokens.weight"][: small.WORDS.index("1"), 0] = 0
        for name in ("gate", "up"):
            weights[f"model.layers.0.mlp.{name}_proj.weight"][0] = np.eye(small.WIDTH)[0] * 0.2

    spiked, _ = small.export_with_static_scales(tmp_path / "spiked", change=spike)
    report = dtype_lint.check(spiked)
    assert (report.verdict, DOWN in [found.module for found in about_files(report)]) == ("pass", True)
    # What a prompt does to the outputs is known only with --deep, so the same clipping is then not called harmless.
    assert DOWN in [found.module for found in serious(dtype_lint.check(spiked, prompt="1"))]


def test_an_error_needs_the_chat_to_suffer_too(tmp_path):
    def quiet_chat(weights):
        """The special tokens and the words of the chat are small in one channel, and all other words are huge there."""
        in_chat = [*small.SPECIAL, *small.PHRASE, "Repeat", "these", "words", ":"]
        weights["model.embed_tokens.weight"][:, 0] = [0 if word in in_chat else 8 for word in small.WORDS]
        weights["model.norm.weight"][0] = 30

    severities = []
    for template in (small.TEMPLATE, None):
        folder, _ = small.export_with_static_scales(tmp_path / str(bool(template)), template, quiet_chat)
        severities.append({found.module: found.severity for found in serious(dtype_lint.check(folder))}["lm_head"])
    assert severities == ["warning", "error"]


def test_one_starved_module_does_not_get_later_ones_blamed_and_the_weights_are_read_once(tmp_path, monkeypatch):
    """Without the value that the first MLP takes off one channel, the second would see that channel far too large."""

    def cancelling(weights):
        weights["model.embed_tokens.weight"][:, 0] = 0
        weights["model.layers.0.mlp.down_proj.bias"] = np.eye(small.WIDTH, dtype=np.float32)[0] * 8
        for name in ("gate", "up"):
            weights[f"model.layers.0.mlp.{name}_proj.weight"][0] = 0
            weights[f"model.layers.0.mlp.{name}_proj.bias"] = np.eye(96, dtype=np.float32)[0] * 0.4
        weights["model.layers.0.mlp.down_proj.weight"][0, 0] = -8 / (0.16 / (1 + np.exp(-0.4)))
        weights["model.layers.1.post_attention_layernorm.weight"][0] = 5

    healthy, _ = small.export_with_static_scales(tmp_path, change=cancelling)
    assert not serious(dtype_lint.check(healthy, select="calibration-error"))
    stages, multiply = [], WeightStream.multiply
    monkeypatch.setattr(WeightStream, "multiply", lambda *given: stages.append(len(given[1])) or multiply(*given))
    report = dtype_lint.check(with_ranges(healthy, tmp_path / "starved", 1 / 50, f"{DOWN}.input_scale"))
    assert [found.module for found in about_files(report) if found.rule == "calibration-error"] == [DOWN]
    assert stages == [1, 1, 1, 2, 2, 2, 2, 2, 2]


def test_each_gpu_is_run_as_it_rounds(export, tmp_path):
    starved = with_ranges(export, tmp_path / "out", 1 / 50, "lm_head.input_scale")
    options = {"engine": "vllm", "reference": tmp_path / "source"}
    together = dtype_lint.check_all(starved, gpu="a100,h100", **options).reports
    assert together == [dtype_lint.check(starved, gpu=gpu, **options) for gpu in ("a100", "h100")]
    assert [(report.verdict, report.run.rounded) for report in together] == [
        ("pass", ["an FP8 cache"]),
        ("fail", ["FP8 inputs", "an FP8 cache"]),
    ]
    assert together[0].reference.outputs.kl_divergence < 0.1 < 2 < together[1].reference.outputs.kl_divergence


@pytest.mark.parametrize(
    ("name", "options", "rounded"),
    [
        ("ct-fp8-dynamic", {}, ["FP8 inputs"]),
        ("ct-fp8-dynamic", {"gpu": "a100"}, []),
        ("ct-fp8-dynamic", {"gpu": "a100", "engine": "transformers"}, ["FP8 inputs"]),
        ("ct-fp8-block", {"gpu": "l4", "engine": "vllm"}, []),
        ("ct-fp8-block", {"gpu": "l4", "engine": "sglang"}, ["FP8 inputs"]),
        ("ct-w8a8", {"gpu": "t4"}, ["INT8 inputs"]),
        ("ct-nvfp4", {"gpu": "h100"}, []),
        ("ct-nvfp4", {"gpu": "b200"}, ["NVFP4 inputs"]),
        ("ct-mxfp4", {}, ["MXFP4 inputs"]),
        ("ct-w4a16", {}, []),
        ("llama-bf16", {"kv_cache_dtype": "fp8"}, ["an FP8 cache"]),
    ],
)
def test_rounding_is_placed_by_the_config_the_engine_and_the_gpu(name, options, rounded):
    assert dtype_lint.check(QUANTIZED / name, **options).run.rounded == rounded


def test_a_cache_that_cannot_be_rounded_leaves_the_output_open(export, tmp_path):
    edit_json(
        export / "config.json", lambda config: config["quantization_config"]["kv_cache_scheme"].update(num_bits=4)
    )
    assert "not run as it is served" in dtype_lint.check(export).questions["output"].reason
    assert dtype_lint.check(export, kv_cache_dtype="bfloat16").verdict == "pass"
    with pytest.raises(dtype_lint.SourceError, match="not symmetric FP8"):
        dtype_lint.check(export, reference=tmp_path / "source", max_kl=1)


def test_scales_for_each_head_with_zero_points_and_biases(tmp_path):
    source, attention = QUANTIZED / "ct-fp8-static-kv", "model.layers.1.self_attn"
    tensors, config = load(source), config_of(source)
    config["quantization_config"]["kv_cache_scheme"]["strategy"] = "attn_head"
    for name in [name for name in tensors if name.endswith(("k_scale", "v_scale"))]:
        tensors[name] = np.tile(tensors[name], (2, 1, 1))
        tensors[name.replace("_scale", "_zero_point")] = np.zeros((2, 1, 1), E4M3)
    tensors[f"{attention}.k_proj.k_bias"] = np.zeros((1, 2, 1, 32), BF16)
    report = dtype_lint.check(save(tmp_path / "healthy", tensors, config), reference=QUANTIZED / "llama-bf16")
    assert (serious(report), report.run.not_run) == ([], [])
    tensors[f"{attention}.v_scale"][1] /= 30
    starved = save(tmp_path / "starved", tensors, config)
    assert only(serious(dtype_lint.check(starved))).tensor == f"{attention}.v_scale"
    assert not serious(dtype_lint.check(starved, engine="sglang"))


def test_static_integers_with_a_zero_point(tmp_path):
    def make_static(zero_point):
        def change(tensors):
            for name in [name for name in tensors if name.endswith("weight_scale")]:
                tensors[name.replace("weight", "input")] = np.float32([0.008 if "down" in name else 0.035])
                tensors[name.replace("weight_scale", "input_zero_point")] = np.int8([zero_point * (DOWN in name)])

        folder = edited(QUANTIZED / "ct-w8a8", tmp_path / str(zero_point), change)
        static = {"dynamic": False, "symmetric": False, "strategy": "tensor"}
        edit_json(
            folder / "config.json",
            lambda config: config["quantization_config"]["config_groups"]["group_0"]["input_activations"].update(
                static
            ),
        )
        return folder

    assert not serious(dtype_lint.check(make_static(0)))
    # The range then starts at zero, so every negative value is lost.
    assert only(serious(dtype_lint.check(make_static(-128)))).module == DOWN


def test_a_model_that_is_badly_damaged_and_not_gibberish_gets_a_warning(tmp_path):
    weights = small.tensors()
    weights["lm_head.weight"][[small.WORDS.index(word) for word in small.PHRASE]] *= 0.22
    report = dtype_lint.check(small.write(tmp_path, weights))
    assert (10 < report.run.rank < 200, only(serious(report)).outcome, report.verdict) == (True, "damaged", "warn")


def test_the_query_key_and_value_of_bert_are_fused(tmp_path):
    tensors, config = load(QUANTIZED / "ct-nvfp4"), config_of(QUANTIZED / "ct-nvfp4")
    names = {"q_proj": "query", "k_proj": "key", "v_proj": "value"}
    bert = {
        name.replace(f"model.layers.0.self_attn.{old}", f"encoder.layer.0.attention.self.{new}"): tensor
        for name, tensor in tensors.items()
        for old, new in names.items()
        if f"layers.0.self_attn.{old}" in name
    }
    bert["encoder.layer.0.attention.self.key.weight_global_scale"] *= 3
    report = dtype_lint.check(save(tmp_path, bert, {"quantization_config": config["quantization_config"]}))
    assert "fused-scale-mismatch" in [found.rule for found in serious(report)]


@pytest.mark.parametrize("ending", ["v_scale", "lm_head.input_scale"])
def test_a_scale_near_the_largest_float_is_not_taken_for_a_lost_one(ending, export, tmp_path):
    def change(tensors):
        tensors |= {name: np.float32([7.5e35]) for name in tensors if name.endswith(ending)}

    found = about_files(dtype_lint.check(edited(export, tmp_path / "huge", change)))
    assert any(each.rule == "calibration-error" and each.severity != "note" for each in found)


def test_a_model_that_is_weak_without_rounding_still_has_its_scales_judged(tmp_path):
    weights = small.tensors()
    weights["lm_head.weight"][[small.WORDS.index(word) for word in small.PHRASE]] *= 0.25
    weak = export_fp8(small.write(tmp_path / "source", weights), tmp_path / "weak", {"lm_head": 5})
    assert only(serious(dtype_lint.check(weak))).outcome == "damaged"
    starved = dtype_lint.check(with_ranges(weak, tmp_path / "starved", 1 / 20, "input_scale"))
    assert (starved.verdict, serious(starved)[0].module) == ("fail", "lm_head")


def test_dynamic_int8_inputs_that_one_large_channel_rounds_to_zero(tmp_path):
    """The model still repeats its phrase, since its embedding and its head do that by themselves."""
    weights = small.tensors()
    weights["model.embed_tokens.weight"][:, 5], weights["lm_head.weight"][:, 5] = 1, 0
    for name in [name for name in weights if ".layers." in name]:
        if name.endswith("norm.weight"):
            weights[name][5] = 1000
            continue
        matrix = weights[name] * 7
        matrix[5 if name.endswith(("o_proj.weight", "down_proj.weight")) else (..., 5)] = 0
        scale = np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-3) / 127
        weights |= {name: np.rint(matrix / scale).astype(np.int8), f"{name}_scale": scale}
    config = {"quantization_config": config_of(QUANTIZED / "ct-w8a8")["quantization_config"]}
    found = only(serious(dtype_lint.check(small.write(tmp_path, weights, config))))
    assert found.message == "the model does not survive INT8 inputs"


@pytest.mark.parametrize(
    ("strategy", "size", "fits"), [("tensor", 4, False), ("attn_head", 4, True), ("attn_head", 2, False)]
)
def test_a_cache_scale_has_the_size_that_the_config_gives(strategy, size, fits, export, tmp_path):
    name = "model.layers.0.self_attn.k_scale"
    copy = edited(export, tmp_path / "copy", lambda tensors: tensors.update({name: tensors[name].repeat(size)}))
    edit_json(
        copy / "config.json", lambda config: config["quantization_config"]["kv_cache_scheme"].update(strategy=strategy)
    )
    found = [(each.rule, each.tensor) for each in serious(dtype_lint.check(copy))]
    assert found == ([] if fits else [("scale-shape", name)])


@pytest.mark.parametrize("change", [{"symmetric": False}, {"strategy": "channel"}])
def test_a_cache_that_engines_do_not_take_cannot_pass(change, export):
    edit_json(export / "config.json", lambda config: config["quantization_config"]["kv_cache_scheme"].update(change))
    assert dtype_lint.check(export).questions["output"].state == "open"
