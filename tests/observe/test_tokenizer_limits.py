"""A tokenizer or template that is a bad program, or that cannot carry the built-in texts. All are synthetic."""

import json
from pathlib import Path

import pytest

import dtype_lint
from dtype_lint.checkpoint.vocabulary import Vocabulary
from dtype_lint.observe import tokenizer
from dtype_lint.observe.chat import Chat, ChatTemplate, TemplatePastLimit
from dtype_lint.observe.confined import Confined, ResourceLimits
from dtype_lint.observe.inputs import make_samples
from tests.support import small_language_model as small

ROWS = len(small.WORDS)


def replacing(old, new, times=1, kind="String"):
    return [{"type": "Replace", "pattern": {kind: old}, "content": new}] * times


def normalizer(*arguments):
    return {"normalizer": {"type": "Sequence", "normalizers": replacing(*arguments)}}


def written(folder, changes):
    path = small.write(folder, small.tensors()) / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path


def samples_with(folder, changes, prompts=None, template=None, longest=512):
    vocabulary = Vocabulary(written(folder, changes).read_bytes(), chat_template=template)
    return make_samples(vocabulary, ROWS, longest, prompts or {})


def model_of(tokens):
    return {"model": {"type": "BPE", "vocab": tokens, "merges": []}}


@pytest.fixture
def _low_limits(monkeypatch):
    monkeypatch.setattr(tokenizer, "LIMITS", ResourceLimits(seconds=3, mebibytes=128))


@pytest.mark.usefixtures("_low_limits")
@pytest.mark.parametrize(
    "changes",
    [
        normalizer("e", "e" * 10, 30),
        {"decoder": {"type": "Sequence", "decoders": replacing("e", "e" * 10, 30)}},
    ],
)
def test_a_tokenizer_past_a_limit_is_refused_and_the_weights_are_still_run(changes, tmp_path):
    report = dtype_lint.check(written(tmp_path, changes).parent, "fp16")
    assert report.run.inputs[0] == "random token ids"
    assert "tokenizer.json cannot be used: it " in report.run.remarks[0]
    assert " more than " in report.run.remarks[0]


def test_a_huge_token_id_does_not_end_the_process(tmp_path):
    samples = samples_with(tmp_path, model_of({"a": 0, "b": 4_000_000_000}))
    # Version 1.0 of the library asks for 16 GB, and earlier ones load the file.
    assert samples.text_test_gap.startswith(("tokenizer.json cannot be used: it needs more than", "the tokenizer"))


@pytest.mark.usefixtures("_low_limits")
def test_a_prompt_that_stops_the_tokenizer_leaves_the_text_test_as_it_is(tmp_path):
    samples = samples_with(tmp_path, normalizer("z", "z" * 10, 30), {"one": "bell", "two": "z"})
    assert (samples.text_test_gap, [sample.label for sample in samples.prompts]) == (None, ["one"])
    assert samples.prompts_problem.startswith("two cannot be tokenized")


def test_a_template_past_its_limit_is_not_waited_for_again():
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dtype_lint.observe.chat.LIMITS", ResourceLimits(seconds=0.2, mebibytes=512))
        template = ChatTemplate(Vocabulary(chat_template=endless))
    for _ in range(1000):
        with pytest.raises(TemplatePastLimit, match=r"more than 0\.2 s"):
            template.render(Chat([{"role": "user", "content": "Hi"}]))


def test_a_broken_installation_is_not_blamed_on_the_checkpoint(tmp_path, monkeypatch):
    (tmp_path / "jinja2.py").write_text("raise ImportError('no wheel for this machine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(dtype_lint.DtypeLintError, match="could not start: ImportError: no wheel"):
        Confined("template", ResourceLimits(10, 512)).call("load", "")


def test_code_beside_a_checkpoint_is_not_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(small.write(tmp_path, small.tensors(), template=small.TEMPLATE))
    for library in ("tokenizers", "jinja2"):
        Path(f"{library}.py").write_text("raise SystemExit")
    assert dtype_lint.check(".").run.rank == 1


LETTERS = {letter: id for id, letter in enumerate("abcdefghijklmnopqrstuvwxyzOT. ")}


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({}, {"template": small.TEMPLATE}, None),
        ({"decoder": {"type": "Fuse"}}, {}, "loses the spaces between words"),
        (model_of(LETTERS) | {"decoder": {"type": "Fuse"}}, {}, "loses the spaces between words"),
        (model_of(LETTERS) | {"decoder": {"type": "Fuse"}, "pre_tokenizer": None}, {}, "for DNA or for bytes"),
        (normalizer("girl", "GATTACA"), {}, "does not keep English text"),
        ({}, {"longest": 8}, "takes only 8 tokens"),
        ({"model": {"type": "Nothing"}}, {}, "tokenizer.json cannot be used"),
    ],
)
def test_samples_that_score_nothing_say_why(changes, options, reason, tmp_path):
    samples = samples_with(tmp_path, changes, **options)
    assert any(sample.scored for sample in samples.built_in) == (reason is None) == (samples.text_test_gap is None)
    assert reason is None or reason in samples.text_test_gap


def test_a_template_that_cannot_be_tried_is_a_gap_although_plain_text_is_scored(tmp_path):
    samples = samples_with(tmp_path, {}, template="{% if %}")
    assert samples.text_test_gap.startswith("the chat template could not be tried: TemplateSyntaxError")
    assert samples.built_in[0].scored
