import numpy as np
import pytest

import dtype_lint
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.settings.deployment import parse_deployment
from tests.support.checkpoints import E4M3, FIXTURES, QUANTIZED, config_of, load, noise, save
from tests.support.running import cli, only, verdict_but_for_text


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *[(name, "sm75") for name in ("t4", "Tesla T4", "RTX 2080 Ti", "rtx2080ti", "7.5", "sm_75", "Quadro RTX 6000")],
        *[
            (name, "sm120")
            for name in (
                "RTX PRO 6000",
                "NVIDIA RTX PRO 6000 Blackwell Server Edition",
                "rtx-pro-6000",
                "sm120",
                "12.0",
                "5090",
            )
        ],
        ("NVIDIA H100 80GB HBM3", "sm90"),
        ("sm90a", "sm90"),
        ("NVIDIA A100-SXM4-80GB", "sm80"),
        ("A10G", "sm86"),
        ("RTX A6000", "sm86"),
        ("RTX 6000 Ada Generation", "sm89"),
        ("L40S", "sm89"),
        ("Tesla V100-SXM2-16GB", "sm70"),
        ("AMD Instinct MI300X", "gfx942"),
        ("mi300x", "gfx942"),
        *[(f"NVIDIA RTX {name} Ada Generation", "sm89") for name in ("4000 SFF", "4500", "5880")],
        *[(name, "sm120") for name in ("NVIDIA RTX PRO 2000 Blackwell", "RTX 6000D")],
        *[(name, "sm86") for name in ("RTX A1000", "NVIDIA RTX A5500", "GeForce RTX 2050")],
        *[(name, "gfx1201") for name in ("AMD Radeon RX 9070 XT", "gfx1201")],
        ("Quadro P4000", "sm61"),
        ("AMD Instinct MI308X", "gfx942"),
        ("gfx1151", "gfx1151"),
        ("sm101", "sm101"),
    ],
)
def test_gpu_names(name, arch):
    assert parse_deployment(name, None, None).gpu.arch == arch


@pytest.mark.parametrize(
    ("option", "value", "hint"),
    [
        ("--gpu", "h1000", "H100"),
        ("--gpu", "RTX 6000", "RTX 6000 ADA"),
        ("--gpu", "sm77", "sm7"),
        ("--attention", "eagre", "eager"),
        ("--norms", "bf16", "fp32"),
        ("--engine", "vlm", "vllm"),
        ("--engine", "vllm@new", "vllm@0.19.0"),
    ],
)
def test_an_unknown_name_gets_suggestions(option, value, hint):
    result = cli("check", QUANTIZED / "llama-bf16", option, value)
    assert (result.exit_code, hint in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("config", "gpu", "engine", "target"),
    [
        ({"dtype": "bfloat16"}, "t4", None, "fp16"),
        ({"torch_dtype": "bfloat16"}, "t4", "vllm@0.19.0", "fp16"),
        ({"text_config": {"dtype": "bfloat16"}}, "a100", "vllm", "bf16"),
        ({"dtype": "bfloat16"}, "t4", "transformers", "bf16"),
        ({"dtype": "bfloat16"}, "5.2", "vllm", "fp32"),
        ({"dtype": "bfloat16", "model_type": "gemma3"}, "t4", "vllm", "fp32"),
        ({"dtype": "bfloat16", "model_type": "gemma4"}, "t4", "vllm", "fp16"),
        ({"dtype": "float32"}, None, None, "fp32"),
        ({"dtype": "float32", "architectures": ["LlamaForCausalLM"]}, "h100", "vllm", "bf16"),
        ({"dtype": "float32", "architectures": ["BertModel"]}, "h100", "vllm", "fp16"),
        (None, None, None, "bf16"),
        ({"model_type": "llama"}, "h100", "vllm", "bf16"),
        ({"model_type": "llama"}, "h100", "sglang", "fp16"),
        ({"model_type": "gemma4", "dtype": "float32"}, "h100", "sglang", "bf16"),
        ({"model_type": "gemma4", "dtype": "float32"}, "t4", "sglang", "fp16"),
        ({"model_type": "mistral3", "dtype": "bfloat16", "text_config": {}}, "h100", "sglang@0.5.9", "fp16"),
        ({"model_type": "mistral3", "dtype": "bfloat16", "text_config": {}}, "h100", "sglang", "bf16"),
        ({"model_type": "x", "dtype": "bfloat16", "text_config": {"dtype": "float16"}}, None, "sglang", "fp16"),
        ({"model_type": "pixtral", "architectures": ["PixtralForConditionalGeneration"]}, None, "sglang", "bf16"),
    ],
)
def test_the_dtype_that_will_really_run(config, gpu, engine, target, tmp_path):
    assert dtype_lint.check(save(tmp_path, {"m.weight": noise(4, 4)}, config), gpu=gpu, engine=engine).target == target


def test_a_bf16_checkpoint_on_a_2080_ti_is_checked_as_fp16_and_the_report_says_why():
    report = dtype_lint.check(FIXTURES / "gemma4-patch-embedder", gpu="RTX 2080 Ti", engine="vllm")
    assert report.verdict == "fail"
    assert "has no bf16, so vLLM falls back to fp16" in report.target_reason


@pytest.mark.parametrize("name", ["modelopt-nvfp4-moe", "ct-nvfp4-moe"])
def test_a_clean_file_on_a_faulty_back_end(name):
    faulty, sound = (
        cli("check", QUANTIZED / name, "--gpu", gpu, "--engine", "sglang@0.5.9") for gpu in ("RTX PRO 6000", "B200")
    )
    assert "No stored value or scale is at fault" in faulty.stdout
    assert "--moe-runner-backend flashinfer_cutlass --fp4-gemm-backend flashinfer_cudnn" in faulty.stdout
    assert (faulty.exit_code, "flashinfer" in sound.stdout.lower(), sound.exit_code) == (0, False, 0)


def llama_with_a_weight_past_fp16(folder, **changes):
    source = QUANTIZED / "llama-bf16"
    tensors = load(source)
    tensors["model.layers.0.mlp.down_proj.weight"][0, 0] = 1e5
    return save(folder, tensors, {key: value for key, value in (config_of(source) | changes).items() if value})


def test_sglang_runs_fp16_when_the_config_names_no_dtype(tmp_path):
    report = dtype_lint.check(llama_with_a_weight_past_fp16(tmp_path, dtype=None), engine="sglang", gpu="h100")
    assert (report.verdict, report.findings[0].module) == ("fail", "model.layers.0.mlp.down_proj")
    assert "the config names no dtype" in report.target_reason


@pytest.mark.parametrize(
    ("gpu", "engines"),
    [
        ("h100", {"bf16": ["vLLM"], "fp16": ["SGLang"], "fp32": ["transformers"]}),
        ("t4", {"fp16": ["vLLM", "SGLang"], "fp32": ["transformers"]}),
        ("v100", {"fp16": ["vLLM"], "fp32": ["transformers"]}),
    ],
)
def test_a_gpu_with_no_engine_checks_what_each_engine_would_run(gpu, engines, tmp_path):
    folder = llama_with_a_weight_past_fp16(tmp_path, dtype="float32")
    reports = dtype_lint.check_all([folder], gpu=gpu).reports
    names = ("vLLM", "SGLang", "transformers")
    assert {each.target: [name for name in names if name in each.target_reason] for each in reports} == engines
    assert [each.target for each in reports if verdict_but_for_text(each) != "pass"] == ["fp16"]
    assert dtype_lint.check(folder, gpu=gpu) == next(each for each in reports if each.target == "fp16")


def test_an_engine_with_no_version_is_judged_by_its_newest_and_says_so(tmp_path):
    config = config_of(QUANTIZED / "gptq")
    config["quantization_config"]["desc_act"] = True
    folder = save(tmp_path, load(QUANTIZED / "gptq"), config)
    assert "vLLM 0.35.0 (the newest" in only(dtype_lint.check(folder, "bf16", engine="vllm").findings).message
    assert "newest" not in only(dtype_lint.check(folder, "bf16", engine="vllm@0.35.0").findings).message


@pytest.mark.parametrize(("first", "second"), [("in_proj_qkv", "in_proj_z"), ("in_proj_b", "in_proj_a")])
@pytest.mark.parametrize(("engine", "severity"), [("vllm", "error"), ("sglang", "error"), ("sglang@0.5.9", "note")])
def test_qwen3_5s_fused_projections_need_one_scale(first, second, engine, severity, tmp_path):
    tensors = load(QUANTIZED / "modelopt-nvfp4")
    tensors["model.layers.0.mlp.up_proj.weight_scale_2"] *= np.float32(4)
    renamed = {
        name.replace("mlp.gate_proj", f"linear_attn.{first}").replace("mlp.up_proj", f"linear_attn.{second}"): tensor
        for name, tensor in tensors.items()
    }
    folder = save(tmp_path, renamed, config_of(QUANTIZED / "modelopt-nvfp4") | {"model_type": "qwen3_5_text"})
    finding = only(dtype_lint.check(folder, engine=engine, select="fused").findings)
    assert (finding.severity, finding.message.split()[0]) == (severity, f"{first}/{second}")


@pytest.mark.parametrize(("gpu", "advice"), [("t4", "it in bf16 on a newer GPU."), ("a100", "it in bf16.")])
def test_fp32_is_not_advised_where_sglang_forces_fp16(gpu, advice, tmp_path):
    llama_with_a_weight_past_fp16(tmp_path, model_type="gemma3")
    fixes = [each.fix for each in dtype_lint.check(tmp_path, "fp16", gpu=gpu, engine="sglang").findings]
    assert (advice in fixes[0], [fix for fix in fixes if "it in fp32" in fix]) == (True, [])


def test_no_shipped_remedy_names_bf16_by_itself():
    assert [rule.id for rule in load_rulebook().advisories if "bf16" in rule.remedy] == []


@pytest.mark.parametrize(("gpu", "wider"), [("t4", "fp32"), ("a100", "bf16"), (None, "bf16")])
def test_a_remedy_fits_the_gpu_and_keeps_its_other_braces(gpu, wider, tmp_path):
    (tmp_path / "rule.yaml").write_text(
        "id: ours\nsummary: s\nwhen: {dtype: fp16}\nremedy: 'Use {wider}, or pass {a: {0}.'\nsources: [a report]\n"
    )
    folder = save(tmp_path / "model", {"m.weight": noise(4, 4)}, {"model_type": "gemma3"})
    fixes = {
        each.rule: each.fix for each in dtype_lint.check(folder, "fp16", gpu=gpu, rules=tmp_path / "rule.yaml").findings
    }
    assert fixes["ours"] == f"Use {wider}, or pass {{a: {{0}}."
    assert fixes["fp16-gemma3"].startswith(f"Serve it in {wider}.")


@pytest.mark.parametrize(
    ("options", "label", "assumed"),
    [
        ({"attention": "eager"}, "attention scores", "attention scores, softmax"),
        ({"norms": "fp16"}, "squared", "softmax and norms are"),
    ],
)
def test_a_proof_is_withheld_from_what_the_runtime_holds_in_fp16(options, label, assumed):
    folder = QUANTIZED / "llama-bf16"
    usual, report = dtype_lint.check(folder, "fp16"), dtype_lint.check(folder, "fp16", **options)
    assert (verdict_but_for_text(usual), verdict_but_for_text(report), report.probe_can_help) == (
        "pass",
        "unproven",
        True,
    )
    assert all(label in site for site in report.coverage.unproven_sites)
    assert (assumed in usual.assumptions[0], assumed in report.assumptions[0]) == (True, False)
    assert verdict_but_for_text(dtype_lint.check(folder, "bf16", **options)) == "pass"


def test_a_card_remembers_the_runtime_that_it_was_made_for(tmp_path):
    folder = save(tmp_path, load(QUANTIZED / "llama-bf16"), config_of(QUANTIZED / "llama-bf16"))
    assert "`--norms fp16`" in cli("card", folder, "--attention", "eager", "--norms", "fp16").stdout
    assert cli("card", folder, "--check").exit_code == 0
    assert cli("card", folder, "--check", "--attention", "fused").exit_code == 1


def test_gpt_oss_names_no_dtype_and_still_runs_in_bf16_everywhere(tmp_path):
    config = {
        "model_type": "gpt_oss",
        "architectures": ["GptOssForCausalLM"],
        "quantization_config": {"quant_method": "mxfp4"},
    }
    folder = save(tmp_path, {"m.weight": noise(4, 4)}, config)
    assert [report.target for report in dtype_lint.check_all([folder], gpu="h100").reports] == ["bf16"]


@pytest.mark.parametrize(
    ("target", "options", "outcomes"),
    [
        ("fp16", {"engine": "vllm"}, ["bf16-only"]),
        ("fp16", {"gpu": "h100"}, ["bf16-only"]),
        ("fp16", {"engine": "vllm", "gpu": "t4"}, ["bf16-only-without-bf16", "too-old"]),
        ("bf16", {"engine": "vllm", "gpu": "h100"}, []),
        ("fp16", {}, []),
    ],
)
def test_modelopt_mxfp8_needs_bf16_and_sm80(target, options, outcomes, tmp_path):
    tensors = {"proj.weight": noise(32, 32).astype(E4M3), "proj.weight_scale": np.full((32, 1), 127, np.uint8)}
    folder = save(tmp_path, tensors, {"quantization_config": {"quant_method": "modelopt", "quant_algo": "MXFP8"}})
    findings = dtype_lint.check(folder, target, select="gpu-support,engine-support", **options).findings
    assert [finding.outcome for finding in findings if finding.severity == "warning"] == outcomes
