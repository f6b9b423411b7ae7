"""What vLLM, SGLang and transformers do with a checkpoint that is sound in itself. All checkpoints are synthetic."""

import numpy as np
import pytest

import dtype_lint
from dtype_lint.errors import UsageError
from dtype_lint.knowledge.hardware import find_gpu
from dtype_lint.settings.deployment import parse_deployment
from tests.support import small_language_model as small
from tests.support.checkpoints import BF16, E4M3, QUANTIZED, config_of, load, noise, save
from tests.support.running import cli, only, serious

DOWN = "model.layers.1.mlp.down_proj"


def found(report, rule):
    return [each for finding in report.findings for each in finding.with_folded() if each.rule == rule]


def edited(name, folder, change=lambda settings: None, tensors=None):
    config = config_of(QUANTIZED / name)
    change(config["quantization_config"])
    return save(folder, tensors or load(QUANTIZED / name), config)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[
            ("--gpu", name)
            for name in ("h100,t4 l4", "h100 t4", "h100/t4", "t4;a100", "RTX 4090 2080", "t4 m40", "h100,")
        ],
        *[("--gpu", name) for name in ("h100 l40", "h100 a2", "t4 l4", "t4 h100", "h100 a40")],
        ("--gpu", "a100 or older"),
        ("--gpu", "H100 (sm75)"),
        *[("--engine", name) for name in ("vllm,sglang", "vllm sglang", "vllm@", "vllm@0.19.0 sglang")],
    ],
)
def test_a_name_that_is_not_read_whole_is_refused(option, value):
    result = cli("check", QUANTIZED / "llama-bf16", option, value)
    assert (result.exit_code, option[2:] in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("NVIDIA A100-PG509-200", "sm80"),
        ("NVIDIA H100L-94C", "sm90"),
        ("Tesla V100-SXM2-16GB-N", "sm70"),
        ("nvidia-h100-mega-80gb", "sm90"),
        ("a10g-large", "sm86"),
        ("H100:8", "sm90"),
    ],
)
def test_the_names_that_drivers_and_clouds_give_are_read(name, arch):
    assert find_gpu(name).arch == arch


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("NVIDIA GH200 144G HBM3e", "sm90"),
        ("NVIDIA H100 NVL", "sm90"),
        ("H100 (sm90)", "sm90"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "sm80"),
        ("NVIDIA GeForce RTX 3080 Ti Laptop GPU", "sm86"),
        ("GeForce RTX 2070 with Max-Q Design", "sm75"),
        ("Tesla V100S-PCIE-32GB", "sm70"),
        ("AMD Instinct MI250X/MI250", "gfx90a"),
        ("Radeon RX 7900 XTX", "gfx1100"),
    ],
)
def test_memory_form_factor_and_edition_may_follow_a_name(name, arch):
    assert parse_deployment(name, None, None).gpu.arch == arch


@pytest.mark.parametrize("target", ["fp8", "nvfp4"])
@pytest.mark.parametrize(
    ("module", "factor", "rule"),
    [("model.norm", 1e5, "cast-overflow"), ("model.layers.1.post_attention_layernorm", 5e3, "activation-overflow")],
)
def test_a_quantizing_target_is_held_to_fp16_where_the_model_computes_in_it(target, module, factor, rule, tmp_path):
    tensors = small.tensors()
    tensors[f"{module}.weight"] *= factor
    folder = small.write(tmp_path, tensors, {"dtype": "bfloat16"})
    on_t4, on_h100 = (dtype_lint.check(folder, target, gpu=gpu, engine="vllm") for gpu in ("t4", "h100"))
    assert (on_t4.target, "under fp16" in found(on_t4, rule)[0].message) == (target, True)
    assert any("falls back to fp16" in sentence for sentence in on_t4.assumptions)
    assert not found(on_h100, rule)


def test_a_dtype_gets_the_same_answer_whether_it_is_named_or_implied():
    implied, named = (
        dtype_lint.check(QUANTIZED / "llama-bf16", target, gpu="t4", engine="transformers") for target in (None, "bf16")
    )
    assert (implied.target, implied.verdict, implied.findings) == ("bf16", "warn", named.findings)


@pytest.mark.parametrize(("engine", "outcomes"), [("sglang", ["forced-fp16"]), ("vllm", [])])
def test_sglang_does_not_run_fp32_on_a_t4(engine, outcomes):
    report = dtype_lint.check(QUANTIZED / "llama-bf16", "fp32", gpu="t4", engine=engine)
    assert [finding.outcome for finding in report.findings] == outcomes


def weights_of(settings):
    return settings["config_groups"]["group_0"]["weights"]


def with_fp8_inputs(settings):
    inputs = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    settings["config_groups"]["group_0"]["input_activations"] = inputs


@pytest.mark.parametrize(
    ("name", "change", "refusing", "serving"),
    [
        ("gptq", lambda q: q.update(sym=False), "vllm vllm@0.22.0 sglang", "vllm@0.21.0 sglang@0.5.19 sglang:mi300x"),
        ("gptq", lambda q: q.update(dynamic={"+:.*down_proj": {"sym": False}}), "vllm", "transformers"),
        ("gptq", lambda q: q.update(bits=3), "vllm sglang", "vllm@0.21.0 transformers"),
        ("awq", lambda q: q.update(bits=8), "vllm", "sglang"),
        ("ct-w4a16", lambda q: weights_of(q).update(actorder="group"), "vllm transformers", "vllm@0.34.0 sglang"),
        ("ct-w4a16", lambda q: weights_of(q).update(actorder=True), "vllm", "sglang"),
        ("ct-w4a16", lambda q: weights_of(q).update(actorder="weight"), "", "vllm transformers"),
        ("ct-w4a16", lambda q: q.update(sparsity_config={"targets": ["Linear"]}), "vllm", "vllm@0.21.0"),
        ("ct-w4a16", lambda q: q.update(sparsity_config={}), "", "vllm"),
        ("ct-w4a16", with_fp8_inputs, "vllm:a100", "vllm"),
        ("ct-w4a16", lambda q: q.update(quant_method="hqq"), "vllm sglang", "transformers"),
        ("ct-w4a16", lambda q: q.update(quant_method="w8a8_int8"), "vllm transformers", "sglang"),
    ],
)
def test_what_engines_refuse(name, change, refusing, serving, tmp_path):
    folder = edited(name, tmp_path, change)

    def refuses(where):
        engine, _, gpu = where.partition(":")
        report = dtype_lint.check(folder, "bf16", engine=engine, gpu=gpu or "h100", select="engine,gpu", run=False)
        return any(finding.severity == "warning" for finding in report.findings)

    assert list(filter(refuses, f"{refusing} {serving}".split())) == refusing.split()


@pytest.mark.parametrize(
    ("name", "gpu", "engine", "count"),
    [
        ("ct-fp8-block", "l4", "vllm", 1),
        ("ct-fp8-block", "h100", "vllm", 0),
        ("ct-fp8-block", "l4", "sglang", 0),
        ("ct-fp8-dynamic", "l4", "vllm", 0),
    ],
)
def test_vllm_runs_block_fp8_with_weights_only_on_ada(name, gpu, engine, count):
    assert len(found(dtype_lint.check(QUANTIZED / name, gpu=gpu, engine=engine), "gpu-support")) == count


@pytest.mark.parametrize(
    ("name", "gpu", "in_fp16"), [("gptq", "t4", True), ("gptq", "a100", False), ("ct-nvfp4", "t4", False)]
)
def test_marlin_accumulates_in_fp16_on_turing(name, gpu, in_fp16):
    said = " ".join(dtype_lint.check(QUANTIZED / name, "fp16", gpu=gpu, engine="vllm").assumptions)
    assert ("partial sum" in said, "the sums of matmuls" not in said) == (in_fp16, in_fp16)


def with_global_scales_of_one(folder):
    tensors = load(QUANTIZED / "modelopt-nvfp4")
    for name in [name for name in tensors if name.endswith("weight_scale_2")]:
        tensors[name[:-2]] = (tensors[name[:-2]].astype(np.float32) * tensors[name]).astype(E4M3)
        tensors[name] = np.ones_like(tensors[name])
    return edited("modelopt-nvfp4", folder, tensors=tensors), tensors[f"{DOWN}.weight_scale"].astype(np.float32)


@pytest.mark.parametrize(
    ("target", "gpu", "engine", "severity"),
    [
        ("fp16", "t4", "vllm", "error"),
        ("fp16", "t4", "vllm@0.19.1", None),
        ("fp16", "h100", "vllm@0.31.0", "error"),
        ("fp16", "h100", "vllm", None),
        ("fp16", "a100", "sglang", None),
        ("fp16", "t4", None, "warning"),
        ("bf16", "a100", "vllm", None),
        ("bf16", "a100", "vllm@0.18.1", "error"),
        ("bf16", "h100", "sglang", "error"),
        ("bf16", "b200", "sglang", None),
        ("bf16", "RTX 5090", "sglang", None),
        ("bf16", None, None, "note"),
    ],
)
def test_block_scales_that_marlin_loses(target, gpu, engine, severity, tmp_path):
    folder, scales = with_global_scales_of_one(tmp_path)
    report = dtype_lint.check(folder, target, gpu=gpu, engine=engine, run=False)
    lost = [(each.severity, each.count) for each in found(report, "marlin-scale-underflow") if each.module == DOWN]
    assert lost == ([(severity, np.count_nonzero((scales > 0) & (scales < 2**-6)))] if severity else [])


@pytest.mark.parametrize(("target", "is_lost"), [("fp16", True), ("bf16", False)])
def test_a_b200_runs_weights_only_nvfp4_on_marlin_in_fp16(target, is_lost, tmp_path):
    whole, _ = with_global_scales_of_one(tmp_path / "whole")
    config = config_of(whole)
    config["quantization_config"] = {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4", "ignore": ["lm_head"]}
    tensors = {name: values for name, values in load(whole).items() if "input_scale" not in name}
    report = dtype_lint.check(save(tmp_path / "w4a16", tensors, config), target, gpu="b200", engine="vllm", run=False)
    assert bool(found(report, "marlin-scale-underflow")) == is_lost


@pytest.mark.parametrize(
    ("name", "target"), [("modelopt-nvfp4", "fp16"), ("ct-nvfp4", "fp16"), ("llama-bf16", "nvfp4")]
)
def test_the_real_limit_of_a_layer_on_sglangs_marlin(name, target, tmp_path):
    tensors = load(QUANTIZED / name)
    tensors["model.layers.1.post_attention_layernorm.weight"][:] = 100
    folder = save(tmp_path, tensors, config_of(QUANTIZED / name) | {"dtype": "float16"})
    finding = only(found(dtype_lint.check(folder, target, gpu="a100", engine="sglang"), "marlin-overflow"))
    largest = np.abs(load(QUANTIZED / "llama-bf16")[f"{DOWN}.weight"].astype(np.float32)).max()
    assert (finding.severity, finding.module) == ("error", DOWN)
    assert finding.limit == pytest.approx(3119 * largest, rel=0.01)
    assert not found(dtype_lint.check(folder, target, gpu="a100", engine="vllm"), "marlin-overflow")


def block_fp8(folder, entries, in_floats="model.layers.1.mlp.", more=None):
    tensors = {}
    for name, values in load(QUANTIZED / "llama-bf16").items():
        tensors[name] = values
        if name.endswith("_proj.weight") and not name.startswith(in_floats):
            scale = np.abs(values.astype(np.float32)).max() / 448
            tensors[name] = (values.astype(np.float32) / scale).astype(E4M3)
            tensors[f"{name}_scale_inv"] = np.full([-(-side // 128) for side in values.shape], scale, np.float32)
    settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    config = {"quantization_config": settings | {"modules_to_not_convert": ["lm_head", *entries]}}
    config |= {"num_nextn_predict_layers": 1} if more else {}
    return save(folder, tensors | (more or {}), config_of(QUANTIZED / "llama-bf16") | config)


def engines_that_object(folder, engines=("vllm", "sglang", "sglang@0.5.10", "transformers", None)):
    reports = {engine: dtype_lint.check(folder, "bf16", engine=engine, run=False) for engine in engines}
    return [name for name, report in reports.items() if "ignore-list-mismatch" in {f.rule for f in serious(report)}]


@pytest.mark.parametrize(
    ("entries", "objecting"),
    [
        (["model.layers.1.mlp"], ["vllm"]),
        (["model.layers.1.mlp.*"], ["vllm", "sglang", "sglang@0.5.10"]),
        ([f"layers.1.mlp.{name}_proj" for name in ("gate", "up", "down")], ["vllm"]),
        ([f"model.layers.1.mlp.{name}_proj" for name in ("gate", "up", "down")], []),
        (["model.layers.1.mlp", "model.layers.1.mlp.gate_up_proj", DOWN], []),
    ],
)
def test_each_engine_matches_an_fp8_list_in_its_own_way_and_fix_satisfies_all(entries, objecting, tmp_path):
    folder = block_fp8(tmp_path / "model", entries)
    assert engines_that_object(folder) == objecting
    if objecting:
        assert dtype_lint.fix(folder, tmp_path / "copy", "bf16", engine="vllm").outcome == "written"
        assert engines_that_object(tmp_path / "copy") == []


def test_older_sglang_finds_a_routers_entry_in_gate_proj(tmp_path):
    folder = block_fp8(tmp_path / "model", ["model.layers.0.mlp.gate"], in_floats="none")
    assert engines_that_object(folder, ("sglang@0.5.10", "sglang@0.5.11", "vllm", None)) == ["sglang@0.5.10"]
    assert dtype_lint.fix(folder, tmp_path / "copy", "bf16", engine="sglang@0.5.10").outcome == "written"
    assert engines_that_object(tmp_path / "copy") == []


@pytest.mark.parametrize("layer", ["model.layers.2", "mtp.layers.0"])
def test_a_float_draft_layer_must_be_listed_for_the_engines_that_build_it(layer, tmp_path):
    draft = {f"{layer}.mlp.down_proj.weight": noise(128, 256), f"{layer}.eh_proj.weight": noise(128, 256)}
    unlisted = block_fp8(tmp_path / "unlisted", [], "none", draft)
    listed = block_fp8(tmp_path / "listed", [f"{layer}.mlp.down_proj"], "none", draft)
    assert engines_that_object(unlisted, ("vllm", "sglang", "transformers", None)) == ["vllm", "sglang"]
    assert engines_that_object(listed) == []


def with_a_float_layer(name):
    tensors = {key: values for key, values in load(QUANTIZED / name).items() if not key.startswith(DOWN)}
    return tensors | {f"{DOWN}.weight": load(QUANTIZED / "llama-bf16")[f"{DOWN}.weight"]}


def test_fix_lists_a_module_under_the_name_that_transformers_gives_it_too(tmp_path):
    text = config_of(QUANTIZED / "ct-w4a16")
    settings = text.pop("quantization_config") | {"ignore": ["lm_head", f"language_model.{DOWN}"]}
    tensors = {f"language_model.{name}": values for name, values in with_a_float_layer("ct-w4a16").items()}
    config = {"model_type": "llava", "text_config": text, "quantization_config": settings}
    folder = save(tmp_path / "model", tensors, config)
    assert engines_that_object(folder) == ["transformers"]
    dtype_lint.fix(folder, tmp_path / "copy", "bf16", engine="transformers")
    added = config_of(tmp_path / "copy")["quantization_config"]["ignore"][2:]
    assert (added, engines_that_object(tmp_path / "copy")) == (["model.language_model.layers.1.mlp.down_proj"], [])


def test_a_gptq_exclusion_is_no_repair_for_transformers(tmp_path):
    folder = edited("gptq", tmp_path / "model", tensors=with_a_float_layer("gptq"))
    assert dtype_lint.fix(folder, tmp_path / "refused", "bf16", engine="transformers").outcome == "unchanged"
    assert "transformers does not" in only(dtype_lint.fix(folder, tmp_path / "copy", "bf16").repairs).summary
    assert engines_that_object(tmp_path / "copy") == ["transformers"]


@pytest.mark.parametrize(("cache", "is_fp8"), [(None, True), ("auto", True), ("fp8", True), ("bfloat16", False)])
def test_auto_gives_the_cache_that_the_config_asks_for(cache, is_fp8, tmp_path):
    tensors = load(QUANTIZED / "ct-fp8-static-kv")
    tensors["model.layers.0.self_attn.k_scale"][...] = np.nan
    broken = edited("ct-fp8-static-kv", tmp_path / "broken", tensors=tensors)
    errors = serious(dtype_lint.check(broken, "bf16", kv_cache_dtype=cache))
    assert ["--kv-cache-dtype bfloat16" in finding.fix for finding in errors] == [True] * is_fp8
    settings = config_of(broken)["quantization_config"]
    config = {"model_type": "qwen2", "hidden_size": 3584, "quantization_config": settings}
    qwen = save(tmp_path / "qwen", {"proj.weight": noise(4, 4)}, config)
    assert len(found(dtype_lint.check(qwen, "bf16", kv_cache_dtype=cache), "fp8-cache-qwen2")) == is_fp8


def test_an_fp16_cache_under_a_wider_model_cannot_be_checked():
    with pytest.raises(UsageError, match="kv-cache-dtype float16"):
        dtype_lint.check(QUANTIZED / "llama-bf16", "bf16", kv_cache_dtype="float16")
    assert not dtype_lint.check(QUANTIZED / "llama-bf16", "fp16", kv_cache_dtype="float16").fails()


@pytest.mark.parametrize(
    ("engine", "factor", "overflows"), [("vllm", 2.5, False), ("vllm", 1.1, True), ("sglang", 2.5, True)]
)
def test_vllm_divides_deepseeks_stream_under_fp16(engine, factor, overflows, tmp_path):
    shapes = {"q_proj": (32, 64), "kv_a_proj_with_mqa": (24, 64), "kv_b_proj": (32, 16), "o_proj": (64, 16)}
    tensors = {name: values for name, values in small.tensors().items() if "self_attn" not in name}
    for attention in (f"model.layers.{layer}.self_attn" for layer in range(2)):
        tensors |= {f"{attention}.{name}.weight": noise(*shape) for name, shape in shapes.items()}
        tensors[f"{attention}.kv_a_layernorm.weight"] = np.ones(16, BF16)
        tensors[f"{attention}.kv_a_proj_with_mqa.bias"] = noise(24)
        # Each branch fits, and their sum does not.
        tensors[f"{attention}.o_proj.bias"] = np.where(np.arange(64) == 5, 40_000, 0.01).astype(BF16)
    config = {"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"], "attention_bias": True}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "q_lora_rank": None, "kv_lora_rank": 16}
    config |= dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8)
    folder = small.write(tmp_path, tensors, config | {"routed_scaling_factor": factor})
    report = dtype_lint.check(folder, "fp16", engine=engine)
    assert (report.run.inputs != [], bool(found(report, "activation-overflow"))) == (True, overflows)
