"""The probe answers only for what its inputs reached, however it or the run ends. All models here are synthetic."""

import json
import random
import shlex
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dtype_lint
from dtype_lint.flow.forward import Forward
from dtype_lint.observe.probe.inputs import batches
from dtype_lint.observe.probe.watching import observer
from tests.support import small_language_model as small
from tests.support import tiny_models
from tests.support.checkpoints import FIXTURES, config_of, load, noise, save
from tests.support.faults import READ, count_calls, fail_at, fail_reading
from tests.support.running import cli, verdict_but_for_text


def probe(folder, target="fp16", **options):
    return dtype_lint.check(folder, target, probe=True, **options)


def errors(report):
    found = (each for finding in report.findings for each in finding.with_folded())
    return {(finding.rule, finding.module) for finding in found if finding.severity == "error"}


def saved(name, folder):
    return tiny_models.save(name, tiny_models.build(name), folder)


def test_a_draft_layer_that_the_probe_did_not_run_stays_open(tmp_path):
    weights = small.tensors()
    for name in [name for name in weights if name.startswith("model.layers.0.")]:
        weights[name.replace("model.", "mtp.", 1)] = weights[name] * (3000 if "mlp" in name else 1)
    folder = small.write(tmp_path, weights)
    plain, probed = dtype_lint.check(folder, "fp16"), probe(folder)
    assert (probed.verdict, probed.questions["overflow"].state) == ("unproven", "open")
    assert (probed.coverage.sites.probed, probed.coverage.unproven_sites) == (0, plain.coverage.unproven_sites)


@pytest.mark.parametrize("stacked", [False, True])
def test_an_expert_that_no_input_reached_is_settled_only_by_its_bound(stacked, tmp_path):
    model = tiny_models.build("kimi-k2")
    mixture = model.model.layers[1].mlp
    mixture.gate.e_score_correction_bias[3] = -100

    def report():
        model.save_pretrained(tmp_path, save_original_format=not stacked)
        return probe(tmp_path)

    assert report().questions["overflow"].state == "closed"
    mixture.experts.gate_up_proj.data[3] *= 3000
    mixture.experts.down_proj.data[3] *= 3000
    unsettled = report()
    assert unsettled.probe.unreached_experts == ["model.layers.1.mlp.experts.3"]
    overflow = unsettled.questions["overflow"]
    assert (overflow.state, "no input reached some experts" in overflow.reason) == ("open", True)


def test_an_unreached_expert_stays_open_in_a_stack_whose_name_does_not_say_experts(tmp_path):
    model = tiny_models.build("granitemoe")
    model.config.num_experts_per_tok = 1
    mixture = model.model.layers[0].block_sparse_moe
    mixture.router.weight.data[3] = mixture.router.weight.data[:3].mean(0)  # never the largest
    mixture.experts.gate_up_proj.data[3] *= 3000
    mixture.experts.down_proj.data[3] *= 3000
    folder = tiny_models.save("granitemoe", model, tmp_path)
    assert "model.layers.0.block_sparse_moe.input_linear.weight" in load(folder)
    assert probe(folder).questions["overflow"].state == "open"


def test_an_expert_that_was_multiplied_only_by_zeros_was_not_reached(tmp_path):
    model = tiny_models.build("llama4")
    model.config.num_experts_per_tok = 1
    router = model.model.layers[0].feed_forward.router.weight.data
    router[3] = router[:3].mean(0)  # never the largest
    for stack in model.model.layers[0].feed_forward.experts.parameters():
        stack.data[3] *= 3000  # too large for its bound to settle it
    report = probe(tiny_models.save("llama4", model, tmp_path))
    assert "model.layers.0.feed_forward.experts.3" in report.probe.unreached_experts
    assert report.questions["overflow"].state == "open"


@pytest.mark.parametrize("name", tiny_models.SAMPLE)
def test_the_probe_never_removes_an_error_for_a_module_that_it_did_not_run(name, tmp_path):
    """Each model gets every further head that patterns know, and that its class has no use for."""
    folder = saved(name, tmp_path)
    config, tensors = config_of(folder), load(folder)
    width = next(config[key] for key in ("hidden_size", "d_model", "n_embd", "dim") if key in config)
    for head in ("score", "classifier", "qa_outputs"):
        if not any(stored.startswith(head) for stored in tensors):
            tensors[f"{head}.weight"] = 60_000 * np.sign(noise(2, width, dtype=np.float32))
    save(folder, tensors)
    plain, probed = dtype_lint.check(folder, "fp16"), probe(folder)
    assert errors(probed) >= errors(plain)
    assert name != "llama" or ("activation-overflow", "score") in errors(probed)
    unused = {weight.rpartition(".")[0] for weight in probed.probe.unused_weights} & {"score", "classifier"}
    assert not unused or probed.verdict != "pass"


@pytest.mark.parametrize("name", tiny_models.SAMPLE)
def test_an_error_in_any_read_or_step_is_never_a_verdict(name, tmp_path, monkeypatch):
    folder, chance = saved(name, tmp_path), random.Random(name)
    with monkeypatch.context() as patch:
        reads, steps = count_calls(patch, *READ), count_calls(patch, Forward, "_compute")
        dtype_lint.check(folder, "fp16", jobs=1)
    for _ in range(2):
        with monkeypatch.context() as patch:
            fail_reading(patch, chance.randrange(len(reads)))
            run = dtype_lint.check_all([folder], "fp16", jobs=1)
        assert run.errors
        assert all(report.incomplete and report.verdict != "pass" for report in run.reports)
    fail_at(monkeypatch, Forward, "_compute", chance.randrange(len(steps)), chance.choice([KeyError, ValueError])())
    assert cli("check", folder, "-t", "bf16").exit_code == 2


def test_a_bug_in_watching_the_probe_is_not_blamed_on_the_checkpoint(tmp_path, monkeypatch):
    folder = saved("mbart", tmp_path)
    fail_at(monkeypatch, observer, "peak_of", 20, IndexError("ours"))
    assert cli("check", folder, "-t", "fp16", "--probe").exit_code == 2


def test_a_probe_that_stops_late_keeps_its_overflows(tmp_path, monkeypatch):
    model = tiny_models.build("mbart")
    rows = model.model.encoder.layers[0].fc1.weight.data
    rows[5] = 60_000 * rows[5].sign()
    folder, waves = tiny_models.save("mbart", model, tmp_path), batches.InputEncoder.waves

    def stopping(self):
        yield from waves(self)
        raise RuntimeError("a later input")

    monkeypatch.setattr(batches.InputEncoder, "waves", stopping)
    report = probe(folder)
    assert ("activation-overflow", "model.encoder.layers.0.fc1") in errors(report)
    assert "a later input" in report.coverage.skipped[0].reason


def test_the_suggested_command_closes_what_no_pattern_could(tmp_path):
    """Without its extra norms, HyperCLOVA X has Llama's tensors."""
    config = {"model_type": "hyperclovax", "architectures": ["HyperCLOVAXForCausalLM"], "use_post_norm": False}
    folder = small.write(tmp_path, small.tensors(), config)
    report = dtype_lint.check(folder, "bf16")
    [command] = {question.command for question in report.questions.values() if question.state == "open"}
    assert cli(*shlex.split(command)[1:], "--fail-on", "unproven").exit_code == 0


def test_the_loader_closes_files_even_if_the_model_cannot_be_run(tmp_path, monkeypatch):
    folder = saved("mbart", tmp_path)
    fail_at(monkeypatch, batches.InputEncoder, "waves", 0, RuntimeError("no inputs"))
    report = probe(folder, "bf16")
    assert (report.verdict, report.questions["files"].state) == ("unproven", "closed")
    save(folder, {name: values for name, values in load(folder).items() if ".fc1." not in name})
    assert probe(folder, "bf16").questions["files"].state == "open"


def test_probes_neither_mind_nor_change_the_default_dtype(tmp_path):
    folder = saved("llama", tmp_path)
    usual = probe(folder)
    assert verdict_but_for_text(usual) == "pass"
    torch.set_default_dtype(torch.float64)
    try:
        with ThreadPoolExecutor(2) as threads:
            reports = list(threads.map(probe, [folder] * 2))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert reports == [usual] * 2


def test_the_probe_tests_text_with_a_tokenizer_in_older_files(tmp_path):
    folder = small.write(tmp_path, small.tensors())
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(small.WORDS))
    special = dict.fromkeys(("unk_token", "pad_token", "mask_token"), "<unk>") | {
        "cls_token": "<s>",
        "sep_token": "<s>",
    }
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, **special}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert "--probe" in dtype_lint.check(folder, "bf16").questions["output"].command
    assert probe(folder, "bf16").verdict == "pass"


def test_an_overflow_in_a_vaes_encoder_does_not_hide_one_in_its_decoder(tmp_path):
    tensors, config = load(FIXTURES / "tiny-vae"), config_of(FIXTURES / "tiny-vae")
    for half in ("encoder", "decoder"):
        rows = tensors[f"{half}.mid_block.resnets.0.conv1.weight"]
        rows[0] = 60_000 * np.sign(rows[0])
    for upcast in (False, True):
        report = probe(save(tmp_path, tensors, config | {"force_upcast": upcast, "scaling_factor": 0.13025}))
        overflows = [finding.module for finding in report.findings if "overflow" in finding.rule]
        assert overflows == ["encoder.mid_block.resnets.0.conv1", "decoder.mid_block.resnets.0.conv1"]
