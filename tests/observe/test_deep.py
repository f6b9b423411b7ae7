"""--deep settles fp16 and measures quality, and --max-kl gates on that."""

import json
from contextlib import contextmanager

import numpy as np
import pytest

import dtype_lint
from dtype_lint.observe.outputs.distance import OutputDistance, Trace
from tests.observe.test_run import with_peak
from tests.support import small_language_model as small
from tests.support.checkpoints import QUANTIZED, edited
from tests.support.running import cli, only, serious


def loose(weights):
    """The bound of the first MLP is past the limit, and its values are far from it."""
    weights["model.layers.0.post_attention_layernorm.weight"] *= 300
    weights["model.layers.0.mlp.down_proj.weight"] *= 1e-6
    return weights


@pytest.fixture
def model(tmp_path):
    return small.write(tmp_path / "model", loose(small.tensors()), template=small.TEMPLATE)


def test_it_settles_what_the_short_run_leaves_open(model):
    short = dtype_lint.check(model, "fp16")
    assert (short.verdict, short.questions["overflow"].command.endswith(" --deep")) == ("unproven", True)
    deep = dtype_lint.check(model, "fp16", deep=True)
    assert (deep.verdict, deep.coverage.sites.probed) == ("pass", short.coverage.sites.unproven)
    assert (deep.run.deep, deep.run.tokens > 2000, deep.run.perplexity > 1) == (True, True, True)


def test_random_token_ids_settle_nothing(model):
    (model / "tokenizer.json").unlink()
    report = dtype_lint.check(model, "fp16", deep=True)
    assert (report.coverage.sites.probed, report.questions["overflow"].state) == (0, "open")


@pytest.mark.parametrize(("word", "options"), [("(", {}), ("bell", {"prompt": "one bell"})])
def test_it_finds_an_overflow_on_its_own_texts_and_on_yours(word, options, tmp_path):
    folder = small.write(tmp_path, with_peak(70_000, word))
    assert not serious(dtype_lint.check(folder, "fp16"))
    report = dtype_lint.check(folder, "fp16", deep=True, **options)
    assert (repr(word) in only(serious(report)).how, report.coverage.sites.flagged > 0) == (True, True)


def test_a_logit_that_overflows_is_traced_to_its_token_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("dtype_lint.observe.outputs.job.MAX_LOGITS", 100 * len(small.WORDS))
    weights = small.tensors()
    weights["model.embed_tokens.weight"][:, 0] = np.array(small.WORDS) == "bell"
    weights["model.embed_tokens.weight"][small.WORDS.index("bell"), 0] = 1000
    weights["lm_head.weight"][-1, 0] = -9000
    report = dtype_lint.check(small.write(tmp_path, weights), "fp16", deep=True, prompt="one " * 250 + "bell")
    assert any("token 251 ('bell')" in found.how for found in serious(report))


def test_it_predicts_each_format_and_the_table_shows_that(model, tmp_path):
    fp8, nvfp4 = (report.advice for report in dtype_lint.check_all(model, ["fp8", "nvfp4"], deep=True).reports)
    assert 0 < 5 * fp8.kl_divergence < nvfp4.kl_divergence < nvfp4.outputs.kl_99th_percentile
    assert 0 < nvfp4.outputs.kl_standard_error < nvfp4.kl_divergence / 5
    weights_only = dtype_lint.check(model, "nvfp4", deep=True, gpu="a100").advice
    assert (weights_only.outputs.rounded, weights_only.kl_divergence < nvfp4.kl_divergence) == ([], True)
    header, *rows = cli("check", model, "-t", "fp8,nvfp4", "--deep").stdout.splitlines()[-3:]
    assert header.split()[2:4] == ["size", "KL"]
    assert f" {fp8.kl_divergence:.3g} " in rows[0]
    assert dtype_lint.check(model, "fp8").advice.kl_divergence is None


@pytest.mark.parametrize(
    ("target", "export"), [("nvfp4", "modelopt-nvfp4"), ("fp8", "modelopt-fp8"), ("mxfp4", "ct-mxfp4")]
)
def test_the_prediction_is_near_what_the_real_quantizer_gives(target, export):
    source = QUANTIZED / "llama-bf16"
    real = dtype_lint.check(QUANTIZED / export, reference=source, deep=True).reference.outputs
    assert dtype_lint.check(source, target, deep=True).advice.kl_divergence == pytest.approx(real.kl_divergence, 0.2)


def test_the_figures_of_known_distributions():
    rng, distance = np.random.default_rng(0), OutputDistance()
    ours, theirs = (rng.dirichlet(np.ones(5), 640) for _ in range(2))
    tokens = rng.integers(5, size=640)
    for rows in np.array_split(np.arange(640), 7):
        distance.add(*(Trace(np.log(side[rows]) + 3, "logits", next_ids=tokens[rows]) for side in (ours, theirs)))
    summary, each = distance.summary([]), (theirs * np.log(theirs / ours)).sum(axis=1)
    assert summary.kl_divergence == pytest.approx(each.mean())
    assert summary.kl_standard_error == pytest.approx(each.std() / 640**0.5, rel=0.3)
    assert np.mean(each <= summary.kl_99th_percentile + 1e-9) == pytest.approx(0.99, abs=0.002)
    perplexities = [np.exp(-np.log(side[np.arange(640), tokens]).mean()) for side in (ours, theirs)]
    assert [summary.perplexity, summary.reference_perplexity] == pytest.approx(perplexities)


def test_each_progress_bar_ends_near_its_total(tmp_path):
    bars = {}

    @contextmanager
    def progress(label, total):
        done = []
        yield done.append
        bars[label.split()[0]] = sum(done) / total

    export, _ = small.export_with_static_scales(tmp_path)
    dtype_lint.check(export, deep=True, progress=progress)
    assert bars["Running"] == pytest.approx(1, abs=0.05)


def test_max_kl_is_a_flag_a_config_key_and_a_keyword(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fp8, nvfp4 = (report.advice.kl_divergence for report in dtype_lint.check_all(model, "fp8,nvfp4", deep=True).reports)
    limit = (fp8 * nvfp4) ** 0.5
    result = cli("check", model, "-t", "fp8,nvfp4,bf16", "--deep", "--max-kl", limit, "--output-format", "json")
    verdicts = [report["verdict"] for report in json.loads(result.stdout)["reports"]]
    assert (result.exit_code, verdicts) == (1, ["pass", "fail", "pass"])
    assert only(serious(dtype_lint.check(model, "nvfp4", deep=True, max_kl=limit))).rule == "kl-limit"
    (tmp_path / "dtype-lint.toml").write_text("deep = true\nmax-kl = 0")
    assert cli("check", model, "-t", "fp8").exit_code == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--max-kl", "1"], "needs --reference"),
        (["--max-kl", "1", "-t", "fp8"], "needs --reference"),
        (["--max-kl", "1", "--deep", "-t", "fp16"], "needs --reference"),
        (["--max-kl", "nan", "--deep", "-t", "fp8"], "takes a number"),
        (["--max-kl", "-1", "--deep", "-t", "fp8"], "takes a number"),
        (["--max-kl", "1", "--max-kl", "2"], "more than once"),
        (["--deep", "--no-run"], "leave one of them out"),
        (["--max-kl", "1", "--deep", "-t", "nvfp4", "--exit-zero"], "quantized already"),
        (["--max-kl", "1", "--no-run", "--reference", QUANTIZED / "llama-bf16"], "--no-run turns that off"),
    ],
)
def test_a_limit_that_cannot_be_tested_exits_2(words, message):
    result = cli("check", QUANTIZED / "ct-nvfp4", *words)
    assert (result.exit_code, message in " ".join(result.stderr.split())) == (2, True), result.stderr


def test_a_model_whose_outputs_are_nan_is_above_any_limit(tmp_path):
    broken = edited(QUANTIZED / "llama-bf16", tmp_path, lambda tensors: tensors["model.norm.weight"].fill(np.nan))
    report = dtype_lint.check(broken, reference=QUANTIZED / "llama-bf16", max_kl=1, select="index-mismatch")
    assert only(report.findings).rule == "kl-limit"


def test_a_card_states_deep_and_is_checked_with_it(model):
    made = cli("card", model, "--deep").stdout
    assert ("| fp16 | **pass** |" in made, "NVFP4: Predicted outputs: KL divergence" in made) == (True, True)
    assert cli("card", model, "--check").exit_code == 0


def with_an_idle_expert(folder, gain):
    """Synthetic. The scores of two experts are opposite, so the third one's zero never wins."""
    weights = loose(small.tensors())
    for layer in range(2):
        block = f"model.layers.{layer}.block_sparse_moe"
        weights[f"{block}.gate.weight"] = np.outer([1, -1, 0], weights["lm_head.weight"][0]).astype(np.float32)
        for name, stored in {"gate": "w1", "up": "w3", "down": "w2"}.items():
            matrix = weights.pop(f"model.layers.{layer}.mlp.{name}_proj.weight")
            for expert, factor in enumerate([1, 1, gain if (layer, name) == (0, "up") else 1]):
                weights[f"{block}.experts.{expert}.{stored}.weight"] = matrix * factor
    config = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_key_value_heads": 4}
    return small.write(folder, weights, config | {"num_local_experts": 3, "num_experts_per_tok": 1})


@pytest.mark.parametrize(
    ("gain", "verdict", "unreached"), [(1, "pass", []), (20, "unproven", ["model.layers.0 (expert 2)"])]
)
def test_an_expert_that_no_token_reaches_is_tried_on_the_nearest_ones(gain, verdict, unreached, tmp_path):
    folder = with_an_idle_expert(tmp_path, gain)
    report, untried = (dtype_lint.check(folder, target, deep=True) for target in ("fp16", "bf16"))
    assert (report.verdict, report.run.unreached_experts) == (verdict, unreached)
    assert (len(untried.run.unreached_experts), untried.run.peak) == (2, report.run.peak)


def test_max_kl_must_be_tested_in_every_language_model_of_a_source(tmp_path):
    small.write(tmp_path / "known", small.tensors())
    small.write(tmp_path / "unknown", small.tensors(), {"model_type": "novel", "architectures": ["NovelForCausalLM"]})
    result = cli("check", tmp_path, "-t", "fp8", "--deep", "--max-kl", "1")
    assert (result.exit_code, "--max-kl was not tested" in result.stderr) == (2, True)
