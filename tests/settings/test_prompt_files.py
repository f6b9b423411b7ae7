"""The forms that --prompts takes, and how each is run."""

import json

import pytest

import dtype_lint
from dtype_lint.observe.chat import Chat
from dtype_lint.observe.inputs import TextPair
from dtype_lint.settings.prompts import labelled_prompts
from tests.observe.test_run import with_peak
from tests.support import small_language_model as small
from tests.support.running import only, serious

HELLO = {"role": "user", "content": "one bell"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]}
CALLED = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}


def jsonl(folder, *entries):
    path = folder / "prompts.jsonl"
    path.write_text("\n".join(map(json.dumps, entries)))
    return path


@pytest.mark.parametrize(
    ("entry", "prompts"),
    [
        ("Hi", ["Hi"]),
        ({"prompt": "Hi", "messages": [HELLO]}, ["Hi"]),
        ({"prompt": None, "text": "Hi"}, ["Hi"]),
        (HELLO, ["one bell"]),
        ([HELLO], [Chat([HELLO])]),
        ({"prompt": [HELLO | {"role": "User "}]}, [Chat([HELLO])]),
        ({"model": "m", "messages": [HELLO, CALL], "tools": [{}]}, [Chat([HELLO, CALLED], tools=[{}])]),
        ({"messages": [HELLO | {"content": [{"type": "text", "text": "one bell"}], "name": None}]}, [Chat([HELLO])]),
        ({"conversations": [{"from": "human", "value": "one bell"}]}, [Chat([HELLO])]),
        (["q", "d"], [TextPair("q", "d")]),
        ({"query": "q", "document": "d"}, [TextPair("q", "d")]),
        ({"query": "q", "documents": ["d", "e"]}, [TextPair("q", "d"), TextPair("q", "e")]),
    ],
)
def test_each_form_is_read_alike_from_json_and_from_json_lines(entry, prompts, tmp_path):
    (tmp_path / "prompts.json").write_bytes(json.dumps([entry], indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    for path in (jsonl(tmp_path, entry), tmp_path / "prompts.json"):
        assert list(labelled_prompts([], [path]).values()) == prompts


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, "expected a text"),
        ({"messages": []}, "expected a text"),
        ({"query": "q"}, "expected a text"),
        (["a", "b", "c"], "expected a text"),
        ({"text": " "}, "the text is empty"),
        ([HELLO, {"content": "Hi"}], "message 2: expected an object with role and content"),
        ([HELLO | {"content": 5}], "message 1: its content must be a text"),
        ([HELLO | {"content": [{"type": "image_url"}]}], "message 1: has a part of type 'image_url'"),
        ({"messages": [HELLO], "tools": "all"}, "tools must be a list"),
        ({"messages": [HELLO], "tools": json.loads("[" * 200 + "]" * 200)}, "nested more than"),
    ],
)
def test_an_entry_of_no_known_form_is_named(entry, cause, tmp_path):
    with pytest.raises(dtype_lint.UsageError, match=f"prompts.jsonl: line 2: {cause}"):
        labelled_prompts([], [jsonl(tmp_path, "Hi", entry)])


@pytest.mark.parametrize(("entry", "position"), [({"messages": [HELLO]}, 3), (["one quiet", "one bell"], 4)])
def test_a_chat_goes_through_the_template_and_a_pair_is_one_input(entry, position, tmp_path):
    folder = small.write(tmp_path / "model", with_peak(70_000, "bell"), template=small.TEMPLATE)
    found = only(serious(dtype_lint.check(folder, "fp16", prompts=jsonl(tmp_path, entry))))
    assert f"prompts.jsonl, at token {position} ('bell')" in found.how


def test_a_chat_without_a_template_is_skipped_and_the_other_prompts_are_run(tmp_path):
    folder, path = small.write(tmp_path / "model", small.tensors()), jsonl(tmp_path, [HELLO], "one")
    report = dtype_lint.check(folder, prompts=path)
    assert (report.verdict, report.run.inputs[-1]) == ("unproven", f"prompt 2 of {path}")
    assert only(report.coverage.skipped).reason.endswith("the model has no chat template")


def test_many_cut_prompts_give_one_remark(tmp_path):
    folder = small.write(tmp_path / "model", small.tensors(), {"max_position_embeddings": 20})
    report = dtype_lint.check(folder, prompts=jsonl(tmp_path, "one " * 19, *["one " * 20] * 500))
    assert only(report.run.remarks).startswith("Only the first 20 tokens of prompt 2 of ")
    assert report.run.remarks[0].endswith("and 497 more were run.")


@pytest.mark.parametrize("role", ["user", " User.", "\\uff55\\uff53\\uff45\\uff52"])
def test_a_role_in_any_spelling(role, tmp_path):
    (tmp_path / "chat.json").write_text(f'[[{{"role": "{role}", "content": "Hi"}}]]')
    [chat] = labelled_prompts([], [tmp_path / "chat.json"]).values()
    assert chat.messages == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"messages": [{"role": "", "content": "Hi"}]}', "message 1: its role is empty"),
        ("a.jsonl", '[\n"Hi"\n]', "must be in a .json file"),
        ("a.json", '"Hi"\n"Bye"', "must end in .jsonl"),
    ],
)
def test_a_refusal_says_what_to_change(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(dtype_lint.UsageError, match=message):
        labelled_prompts([], [tmp_path / name])
