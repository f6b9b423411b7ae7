"""Our tokens and chats against transformers', and the limits on them in the probe. The models are synthetic."""

import json

import pytest
import torch
import transformers as tf
from PIL import Image

import dtype_lint
from dtype_lint.checkpoint.vocabulary import vocabulary_in
from dtype_lint.observe import chat, tokenizer
from dtype_lint.observe.chat import Chat, ChatTemplate
from dtype_lint.observe.confined import ResourceLimits
from dtype_lint.observe.inputs import TEXTS
from dtype_lint.observe.probe.inputs.processors import open_processors
from dtype_lint.observe.tokenizer import Tokenizer
from dtype_lint.storage.local import LocalStore
from tests.support import small_language_model as small
from tests.support import tiny_models

ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
GROWING = {
    "type": "Sequence",
    "normalizers": [{"type": "Replace", "pattern": {"String": "e"}, "content": "e" * 10}] * 30,
}
MESSAGES = [{"role": "user", "content": "one bell"}]


def change(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def vocabulary_of(folder):
    return vocabulary_in(LocalStore(folder), "")


def bert_with_only_vocab_txt(folder):
    torch.manual_seed(0)
    config = tf.BertConfig(**tiny_models.ENCODER, vocab_size=100, num_labels=1, initializer_range=0.5)
    model = tf.BertForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *small.WORDS[4:40]]))
    return model


@pytest.mark.parametrize(
    ("definition", "settings"),
    [
        ({}, {"add_bos_token": False}),
        ({"post_processor": None}, {"add_bos_token": True}),
        ({}, {"added_tokens_decoder": {"2000": {"content": "<late>", "special": True}}}),
        ({"added_tokens": []}, {}),
    ],
)
def test_tokens_are_those_of_transformers(definition, settings, tmp_path):
    small.write(tmp_path, small.tensors())
    change(tmp_path / "tokenizer.json", **definition)
    change(tmp_path / "tokenizer_config.json", **settings, tokenizer_class="PreTrainedTokenizerFast")
    theirs = tf.AutoTokenizer.from_pretrained(tmp_path)
    with Tokenizer(vocabulary_of(tmp_path)) as ours:
        for text in ("one bell", "<s> one <late> bell", *TEXTS.values()):
            assert ours.encode(text) == theirs(text)["input_ids"]
            assert (
                list(ours.encode_within(9, text, text).ids)
                == theirs(text, text, truncation=True, max_length=9)["input_ids"]
            )


@pytest.mark.parametrize("given", [{}, {"tools": [{"name": "ring"}], "documents": [{"text": "bell"}]}])
def test_a_template_gets_what_transformers_gives_it(given, tmp_path):
    template = (
        "{% if tools is not none %}{{ tools | tojson }}{% endif %}"
        "{% if documents is not none %}{{ documents }}{% endif %}"
        "{{ image_token }}" + small.TEMPLATE + "{% if add_generation_prompt %} <assistant>{% endif %}"
    )
    small.write(tmp_path, small.tensors(), template=template)
    change(tmp_path / "tokenizer_config.json", image_token="<user>", tokenizer_class="PreTrainedTokenizerFast")
    theirs = tf.AutoTokenizer.from_pretrained(tmp_path)
    with ChatTemplate(vocabulary_of(tmp_path)) as ours:
        expected = theirs.apply_chat_template(MESSAGES, tokenize=False, add_generation_prompt=True, **given)
        assert ours.render(Chat(MESSAGES, **given)) == expected


def test_a_pair_is_run_with_its_token_types_even_without_a_tokenizer_json(tmp_path):
    model, pair = bert_with_only_vocab_txt(tmp_path / "bert"), ["one quiet kettle", "a little bell"]
    with torch.no_grad():
        # Only the second text of a pair reaches this row, and so this peak.
        model.bert.embeddings.token_type_embeddings.weight[1, 0] = 500
        model.bert.embeddings.LayerNorm.weight[0] = 100
    model.save_pretrained(tmp_path / "bert")
    theirs = tf.AutoTokenizer.from_pretrained(tmp_path / "bert")
    encoded = theirs(*pair, return_tensors="pt")
    expected = float(model.bert.embeddings(encoded["input_ids"], encoded["token_type_ids"]).detach().abs().max())
    (tmp_path / "pairs.json").write_text(json.dumps([pair]))

    probed = dtype_lint.check(tmp_path / "bert", "fp16", probe=True, prompts=tmp_path / "pairs.json").probe
    assert "the built-in English prose" in probed.inputs
    theirs.save_pretrained(tmp_path / "bert")
    ran = dtype_lint.check(tmp_path / "bert", "fp16", prompts=tmp_path / "pairs.json").run
    for seen in (probed, ran):
        assert seen.module_peaks["bert.embeddings.LayerNorm"] == pytest.approx(expected, rel=1e-3)


def test_the_probe_runs_a_chat_and_compares_on_it(tmp_path):
    folder = small.write(tmp_path / "model", small.tensors(), template=small.TEMPLATE)
    path = tmp_path / "chat.json"
    path.write_text(json.dumps({"messages": MESSAGES}))
    report = dtype_lint.check(folder, "fp16", probe=True, prompts=path, reference=folder)
    assert f"prompt 1 of {path}" in {*report.probe.inputs} & {*report.reference.outputs.inputs}


def test_the_probe_does_not_wait_for_an_endless_template(tmp_path, monkeypatch):
    monkeypatch.setattr(chat, "LIMITS", ResourceLimits(seconds=0.5, mebibytes=512))
    folder = tiny_models.save("gemma3-vision", tiny_models.build("gemma3-vision"), tmp_path)
    (folder / "chat_template.jinja").write_text(ENDLESS)
    report = dtype_lint.check(folder, "fp16", probe=True)
    assert "The chat template was not probed: it took more than 0.5 s." in report.remarks
    assert any("images were not run: the chat template" in skipped.reason for skipped in report.coverage.skipped)


def test_the_probe_does_not_run_a_growing_tokenizer_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer, "LIMITS", ResourceLimits(seconds=3, mebibytes=128))
    folder = tiny_models.save("gemma3-vision", tiny_models.build("gemma3-vision"), tmp_path)
    change(folder / "tokenizer.json", normalizer=GROWING)
    report = dtype_lint.check(folder, "fp16", probe=True)
    assert "token sequence 1" in report.probe.inputs
    assert any("tokenizer.json cannot be used" in skipped.reason for skipped in report.coverage.skipped)


def test_a_processor_gives_the_same_in_its_own_process(tmp_path):
    folder = tiny_models.save("gemma3-vision", tiny_models.build("gemma3-vision"), tmp_path)
    picture = Image.radial_gradient("L").convert("RGB").resize((40, 30))
    with open_processors(LocalStore(folder), "") as processors:
        ours = processors.combined.with_image("Look.", picture)
    theirs = tf.AutoProcessor.from_pretrained(folder)(text=["<boi> Look."], images=[picture], return_tensors="pt")
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
