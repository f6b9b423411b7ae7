"""Checkpoints that lost a small part, or hold a file from a sibling. All are synthetic."""

import json

import numpy as np
import pytest

import dtype_lint
from dtype_lint.settings.baseline import write_baseline
from tests.support import small_language_model as small
from tests.support.checkpoints import noise, save
from tests.support.running import serious

GENERATION, SETTINGS = "generation_config.json", "tokenizer_config.json"
WIDTH, ROWS = 32, 2000
CONFIG = {
    "model_type": "bert",
    "architectures": ["BertForSequenceClassification"],
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "vocab_size": ROWS,
    "type_vocab_size": 2,
    "id2label": {"0": "no", "1": "maybe", "2": "yes"},
}
VOCABULARY = "\n".join(["[UNK]", *(f"word{number}" for number in range(1, ROWS))])


def classifier(folder, lost="nothing", vocabulary=VOCABULARY, prefix="bert", **settings):
    layer = f"{prefix}.encoder.layer.0"
    tables = {"word": ROWS, "position": 16, "token_type": 2}
    tensors = {f"{prefix}.embeddings.{name}_embeddings.weight": noise(rows, WIDTH) for name, rows in tables.items()}
    linears = [f"{layer}.attention.self.{name}" for name in ("query", "key", "value")]
    linears += [f"{layer}.{name}.dense" for name in ("attention.output", "intermediate", "output")]
    for module, rows in (dict.fromkeys([*linears, f"{prefix}.pooler.dense"], WIDTH) | {"classifier": 3}).items():
        tensors |= {f"{module}.weight": noise(rows, WIDTH), f"{module}.bias": noise(rows)}
    for owner in (f"{prefix}.embeddings", f"{layer}.attention.output", f"{layer}.output"):
        tensors |= {f"{owner}.LayerNorm.weight": np.ones(WIDTH, np.float32), f"{owner}.LayerNorm.bias": noise(WIDTH)}
    config = {key: value for key, value in (CONFIG | settings).items() if value is not None}
    save(folder, {name: values for name, values in tensors.items() if lost not in name}, config)
    (folder / "vocab.txt").write_text(vocabulary)
    return folder


def rules_of(report):
    return sorted({found.rule for found in serious(report)})


def with_files(folder, files):
    small.write(folder, small.tensors())
    for name, content in files.items():
        file = folder / name
        if isinstance(content, dict):
            content = json.dumps((json.loads(file.read_text()) if file.exists() else {}) | content)
        file.write_text(content)
    return folder


@pytest.mark.parametrize(
    ("change", "verdict", "rules"),
    [
        ({}, "pass", []),
        ({"prefix": "roberta"}, "unproven", []),
        ({"add_cross_attention": True}, "unproven", []),
        ({"vocabulary": VOCABULARY[:999]}, "unproven", []),
        ({"vocabulary": "Entry not found"}, "fail", ["unusable-file"]),
        *(({"lost": name}, "fail", ["missing-weight"]) for name in ("pooler", "classifier.bias", "LayerNorm.bias")),
        *(
            (setting, "fail", ["shape-mismatch"])
            for setting in ({"id2label": None}, {"id2label": {"0": "score"}}, {"num_labels": 2}, {"type_vocab_size": 1})
        ),
    ],
)
def test_a_classifier(change, verdict, rules, tmp_path):
    report = dtype_lint.check(classifier(tmp_path, **change), "bf16")
    assert (report.verdict, rules_of(report)) == (verdict, rules)


@pytest.mark.parametrize(
    ("files", "rule"),
    [
        ({SETTINGS: {"tokenizer_class": "T5Tokenizer"}}, "unusable-file"),
        ({"config.json": {"tokenizer_class": "T5Tokenizer"}, SETTINGS: "{}"}, "unusable-file"),
        ({"chat_template.jinja": "{% for message in messages %}{{ message.con"}, "unusable-file"),
        ({"adapter_config.json": {"peft_type": "LORA"}}, "unusable-file"),
        ({GENERATION: {"eos_token_id": [128001, 128009]}}, "tokenizer-mismatch"),
        ({GENERATION: {"eos_token_id": "</s>"}}, "impossible-setting"),
        ({GENERATION: {"max_new_tokens": 0}}, "impossible-setting"),
    ],
)
def test_a_language_model_without_the_run(files, rule, tmp_path):
    report = dtype_lint.check(with_files(tmp_path, files), "bf16", run=False)
    assert (report.verdict, rules_of(report)) == ("warn", [rule])


def test_an_end_token_that_only_repeats_the_configs_is_reported_once(tmp_path):
    same = {"eos_token_id": 50256}
    report = dtype_lint.check(with_files(tmp_path, {GENERATION: same, "config.json": same}), "bf16", run=False)
    assert [found.outcome for found in report.findings if found.rule == "tokenizer-mismatch"] == ["config-id"]


@pytest.mark.parametrize(
    ("generation", "rules"),
    [
        ({"decoder_start_token_id": 0}, []),
        ({"bos_token_id": 0}, []),
        ({"bos_token_id": 1}, ["unusable-file"]),
        ({"eos_token_id": 1}, ["unusable-file"]),
    ],
)
def test_the_token_that_a_decoder_starts_with(generation, rules, tmp_path):
    save(tmp_path, {"m.weight": noise(8, 8)}, {"is_encoder_decoder": True, "decoder_start_token_id": 0})
    (tmp_path / GENERATION).write_text(json.dumps(generation))
    assert rules_of(dtype_lint.check(tmp_path, "bf16")) == rules


@pytest.mark.parametrize(
    ("theirs", "ours", "rules"),
    [
        ({}, {SETTINGS: {"split_special_tokens": False}}, []),
        ({}, {SETTINGS: {"split_special_tokens": True}}, ["tokenizer-differs"]),
        ({SETTINGS: {"add_prefix_space": False}}, {SETTINGS: {"add_prefix_space": True}}, ["tokenizer-differs"]),
        ({GENERATION: {"forced_bos_token_id": 0}}, {GENERATION: {}}, ["settings-differ"]),
    ],
)
def test_a_setting_against_the_reference(theirs, ours, rules, tmp_path):
    source, reference = with_files(tmp_path / "out", ours), with_files(tmp_path / "source", theirs)
    assert rules_of(dtype_lint.check(source, "bf16", reference=reference, run=False)) == rules


def test_a_baseline_accepts_one_changed_template_and_no_further_change(tmp_path):
    def check(template, **options):
        source = with_files(tmp_path / "out", {"chat_template.jinja": template})
        return dtype_lint.check(source, "bf16", reference=reference, run=False, **options)

    reference = with_files(tmp_path / "source", {"chat_template.jinja": small.TEMPLATE})
    baseline = tmp_path / "baseline.json"
    accepted = "You are the support assistant of a company, and you keep every answer short. " + small.TEMPLATE
    assert write_baseline(baseline, [check(accepted)]) == 1
    assert rules_of(check(accepted, baseline=baseline)) == []
    assert rules_of(check(accepted + "### bot", baseline=baseline)) == ["tokenizer-differs"]
