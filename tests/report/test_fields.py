"""What each field of a report becomes in the formats for people. The reports are synthetic."""

import re
from xml.etree import ElementTree

import pytest

from dtype_lint.report.fold import fold
from dtype_lint.results.findings import ChannelProfile, LayerPeak, SourceFailure
from dtype_lint.results.questions import Question
from tests.support.reports import finding, rendered, report

FOR_PEOPLE = ["full", "concise", "github", "junit", "markdown", "html", "sarif"]


def test_repeats_fold_by_rule_outcome_module_and_tensor_role_and_not_by_message():
    def at(layer, role="weight", outcome="one", message="same"):
        return finding(
            module=f"layers.{layer}.up", tensor=f"layers.{layer}.up.{role}", outcome=outcome, message=message
        )

    groups = fold([at(0), at(1, message="other words"), at(2, role="bias"), at(3, outcome="two")])
    assert [group.where for group in groups] == ["layers.{0..1}.up", "layers.2.up", "layers.3.up"]


def test_modules_to_leave_unquantized_come_from_the_field():
    named = finding(rule="scale-range", module="a", keep_unquantized=["a", "b"])
    assert 'ignore: ["a", "b"]\n' in rendered("full", report("fail", named, finding(rule="quantization-x", module="c")))


@pytest.mark.parametrize("format", FOR_PEOPLE)
def test_folded_findings_are_counted_under_their_cause(format):
    later = finding(module="layers.1.mlp", folded=[finding(module="layers.2.mlp")])
    text = rendered(format, report("fail", finding(module="embed", folded=[later])))
    assert text.count("2 more findings, caused by this one or found after it, in layers.{1..2}.mlp") == 1


@pytest.mark.parametrize("format", FOR_PEOPLE)
def test_assumptions_and_untried_formats_are_shown(format):
    shown = {
        verdict: "Softmax is in fp32." in rendered(format, report(verdict, assumptions=["Softmax is in fp32."]))
        for verdict in ("pass", "unproven", "warn", "fail")
    }
    assert shown == {"pass": True, "unproven": True, "warn": True, "fail": False}
    text = rendered(format, report("pass", target="nvfp4", not_tried="it has no linear layers"))
    assert ("it has no linear layers" in text, "every stored value fits" in text) == (True, False)


def test_the_probe_is_offered_only_where_it_can_help():
    questions = [{"output": Question(reason="not run", command=command)} for command in ("check --probe", None)]
    offers = ["--probe" in rendered("full", report("unproven", questions=each)) for each in questions]
    assert offers == [True, False]


def test_an_advisory_note_shows_all_of_how():
    note = finding(severity="note", evidence="advisory", how="Seen in vLLM. Give --gpu.", sources=["https://a.example"])
    assert "Seen in vLLM. Give --gpu." in rendered("full", report("pass", note))


def test_a_line_to_paste_is_never_wrapped():
    flags = "--keep-fp32 'a --b c' --keep-fp32 model.layers.0.mlp.down_proj --keep-fp32 model.vision_tower"
    text = rendered("full", report("fail", finding(fix=f"Use:\n  {flags}")), width=60)
    assert flags in map(str.strip, text.splitlines())


def test_html_keeps_each_flag_in_one_piece():
    text = rendered("html", report("fail", finding(how="Try --probe.", fix="Use:\n  --keep-fp32 a --keep-fp32 b")))
    summary = text.partition("<h2>Details")[0]
    assert re.findall(r'<span class="flag">(.*?)</span>', summary) == ["--probe", "--keep-fp32", "--keep-fp32"]


def html_bars(text):
    """Each bar's name, class, length and value."""
    chart = ElementTree.fromstring(re.search('<table class="chart".*?</table>', text, re.S)[0])
    return [
        ("".join(name.itertext()), bar.get("class"), float(re.search(r"[\d.]+", bar.get("style"))[0]), value.text)
        for name, (bar,), value in chart
    ]


@pytest.mark.parametrize("count", [12, 120])
@pytest.mark.parametrize(("kind", "past_limit"), [("measured", "over"), ("bound", "loose")])
def test_the_layer_chart_names_every_bar_and_marks_those_past_the_limit(count, kind, past_limit):
    layers = [LayerPeak(f"model.layers.{index}", 9e4 if index == 7 else 50.0, kind) for index in range(count)]
    bars = html_bars(rendered("html", report("pass", layers=layers)))
    assert [bar[0] for bar in bars] == [layer.name for layer in layers]
    assert [bar for bar in bars if bar[1] != "under"] == [("model.layers.7", past_limit, 98.9, "90000")]


def test_neighbouring_channels_share_a_bar():
    profile = ChannelProfile(10, [7e4 if index == 42 else 1.0 for index in range(128)])
    bars = html_bars(rendered("html", report("fail", finding(profile=profile, limit=65504.0))))
    assert (len(bars), [(name, value) for name, kind, _, value in bars if kind == "over"]) == (
        16,
        [("from ch400", "70000")],
    )


def many(source, severity, count, target="fp16"):
    """Findings that do not fold, worst first."""
    findings = [finding(module=f"m{n}", severity=severity, message=f"{source}/{target}/{n}") for n in range(count)]
    return report("fail" if severity == "error" else "warn", *findings, source=source, target=target)


def annotations(text, level):
    return re.findall(rf"^::{level} .*?::(.*?)(?:%0A|$)", text, re.MULTILINE)


def test_githubs_ten_annotations_are_shared_among_sources_and_targets():
    reports = [many("a", "error", 30), many("a", "error", 30, "bf16"), many("b", "error", 30), many("c", "error", 1)]
    text = rendered("github", *reports, many("d", "warning", 30), errors=[SourceFailure("e", "e is absent")])
    errors = annotations(text, "error")
    assert (len(errors), len(annotations(text, "warning"))) == (10, 10)
    assert {"a/fp16/0", "a/bf16/0", "b/fp16/0", "b/fp16/3", "c/fp16/0", "e is absent"} <= set(errors)
    assert "b/fp16/29" in text  # in the log


def test_a_source_whose_worst_is_a_warning_keeps_it():
    both = [report("fail", finding(), finding(severity="warning"), source=f"s{number}") for number in range(10)]
    assert "last/fp16/0" in annotations(rendered("github", *both, many("last", "warning", 1)), "warning")


def test_with_more_than_ten_sources_the_rest_are_in_the_log():
    text = rendered("github", *(many(f"s{number}", "error", 2) for number in range(12)))
    assert annotations(text, "error") == [f"s{number}/fp16/0" for number in range(10)]
    assert "s11/fp16/0" in text
