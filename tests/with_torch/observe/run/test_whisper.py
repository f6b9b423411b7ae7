"""Whisper against transformers, in float32 and in true fp16. The model is tiny and synthetic, and so are the sounds."""

import json

import numpy as np
import pytest
import soundfile
import torch
import transformers as tf

import dtype_lint
from dtype_lint.flow.log_mel import LogMel
from dtype_lint.observe.media import request
from dtype_lint.observe.media.waves import built_in_sounds, vowels
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.scan.product import Product
from tests.support import tiny_models
from tests.support.checkpoints import config_of
from tests.support.pattern_run import is_close, lively, reference_run
from tests.support.planting import error, first_infinity, in_fp16, multiply, output_of, with_live_values
from tests.support.reference_run import Reference
from tests.support.running import only, serious
from tests.support.sounds import RATE, tone

WAVE = vowels(RATE)[:12_000]


def inputs_for(folder):
    features = tf.WhisperFeatureExtractor.from_pretrained(folder)(WAVE, sampling_rate=RATE, return_tensors="pt")
    return {"input_features": features.input_features, "decoder_input_ids": torch.tensor([[1, 20, 90, 140, 33]])}


def load(folder):
    return tf.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32).eval()


@pytest.mark.parametrize(("bands", "rate", "window", "hop"), [(80, RATE, 400, 160), (128, 22_050, 512, 210)])
def test_the_features_are_those_of_the_feature_extractor(bands, rate, window, hop):
    extractor = tf.WhisperFeatureExtractor(bands, rate, hop, chunk_length=3, n_fft=window)
    log_mel = LogMel(bands, rate, window, hop)
    for wave in (*built_in_sounds(rate).values(), vowels(rate), np.sign(tone(100, 4, rate))):
        theirs = extractor(wave, sampling_rate=rate).input_features[0].T
        assert np.abs(log_mel.of(wave, len(theirs)) - theirs).max() <= 1e-3 * np.abs(theirs).max()
        assert np.abs(theirs).max() <= log_mel.largest()


def test_each_site_matches_on_the_users_audio(tmp_path, monkeypatch):
    folder = tiny_models.save("whisper", lively(tiny_models.build("whisper")), tmp_path / "model")
    soundfile.write(tmp_path / "a.wav", WAVE, RATE, "FLOAT")
    steps, see = [], RunObserver.see
    monkeypatch.setattr(RunObserver, "see", lambda observer, step: steps.append(step) or see(observer, step))
    # The run would keep only the extremes of the logits.
    monkeypatch.setattr("dtype_lint.flow.ops.linear.Product", lambda inputs, transposed, _: Product(inputs, transposed))
    assert dtype_lint.check(folder, "fp16", audio=tmp_path / "a.wav").coverage.skipped == []
    computed = {step.node: each for step in steps for each in step.output.by_sample() if "a.wav" in each[0].label}
    (_, features), *_, (sample, logits) = computed.values()

    inputs = inputs_for(folder)
    calls, peaks, theirs = reference_run(Reference(folder), sample.ids, inputs)
    assert is_close(features, inputs["input_features"].mT)
    assert is_close(logits, torch.tensor(theirs))
    assert calls.keys() <= {node.module for node in computed}
    for node, (_, ours) in computed.items():
        if node.module in calls:
            output = calls[node.module][0][1]
            assert is_close(ours, output.mT if "conv" in node.module else output), node.label
        elif node.is_site:
            # A sum is no module's output, so its peak is sought among the ops.
            assert np.isclose(np.abs(ours).max(), peaks, rtol=1e-4, atol=0).any(), node.label


@pytest.mark.parametrize(
    ("name", "key"),
    [("whisper", "num_mel_bins"), ("whisper", "max_source_positions"), ("bart", "max_position_embeddings")],
)
def test_a_size_that_transformers_would_refuse_is_an_error(name, key, tmp_path):
    model = tiny_models.build(name)
    model.save_pretrained(tmp_path)
    config = config_of(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {key: config[key] - 2}))
    with pytest.raises(RuntimeError, match="mismatch"):
        type(model).from_pretrained(tmp_path)
    assert {found.rule for found in serious(dtype_lint.check(tmp_path, "bf16"))} == {"shape-mismatch"}


def test_a_feature_extractor_of_another_model_never_passes(tmp_path):
    folder = tiny_models.save("whisper", tiny_models.build("whisper"), tmp_path)
    assert dtype_lint.check(folder, "fp16", run=False).verdict == "pass"
    tf.WhisperFeatureExtractor(feature_size=32).save_pretrained(folder)
    assert dtype_lint.check(folder, "fp16", run=False).verdict == "unproven"


@pytest.mark.parametrize("probe", [False, True])
def test_a_model_whose_transcript_cannot_be_tested_does_not_pass(probe, tmp_path):
    report = dtype_lint.check(tiny_models.save("whisper", tiny_models.build("whisper"), tmp_path), "bf16", probe=probe)
    assert (report.verdict, report.questions["output"].command) == ("unproven", None)
    assert "whether it still transcribes was not tested" in report.questions["output"].reason


def planted(module, folder, undone=None):
    model = with_live_values(tiny_models.build("whisper"))
    multiply(model, r"fc1", 8)
    row = model.get_parameter(f"{module}.weight").data[5]
    row *= 60_000 / row.abs().max()
    if undone:
        model.get_parameter(undone).data[:, 5] /= 2**14
    return tiny_models.save("whisper", model, folder)


@pytest.mark.parametrize(
    ("module", "undone", "reason"),
    [
        ("model.encoder.layers.1.self_attn.v_proj", "model.encoder.layers.1.self_attn.out_proj.weight", None),
        ("model.decoder.layers.0.encoder_attn.v_proj", "model.decoder.layers.0.encoder_attn.out_proj.weight", None),
        ("model.encoder.layers.0.fc2", None, "gelu"),
        ("model.encoder.conv1", None, "gelu"),
    ],
)
def test_a_planted_overflow_is_found_where_true_fp16_has_it_and_repaired(module, undone, reason, tmp_path):
    source = planted(module, tmp_path / "source", undone)
    inputs, result = inputs_for(source), dtype_lint.fix(source, tmp_path / "fixed", "fp16")
    found = next(found for found in serious(result.before) if found.evidence == "reproduced")
    assert (found.module, [found.channel]) == first_infinity(load(source), **inputs)
    if reason:
        assert result.outcome == "unchanged"
        assert reason in result.remaining[0].not_repairable
    else:
        assert_repaired(result, source, tmp_path / "fixed")


def assert_repaired(result, source, fixed):
    assert (result.outcome, result.fails()) == ("written", False), (result.rejected_because, result.remaining)
    assert "sounds" in only(result.output_checks).outputs.inputs[0]
    inputs = inputs_for(source)
    assert error(output_of(load(fixed).half(), **in_fp16(inputs)), output_of(load(source), **inputs)) < 0.01


def test_the_decoders_stream_is_divided_along_with_its_tied_head(tmp_path):
    model = with_live_values(tiny_models.build("whisper"))
    multiply(model, r"decoder\.(embed_|.*(out_proj|fc2))", 2**17)
    multiply(model, r"decoder\.layer_norm", 2**-17)
    source = tiny_models.save("whisper", model, tmp_path / "source")
    assert first_infinity(load(source), **inputs_for(source))
    assert_repaired(dtype_lint.fix(source, tmp_path / "fixed", "fp16"), source, tmp_path / "fixed")
    assert not serious(dtype_lint.check(tmp_path / "fixed", "fp16", reference=source))


def test_an_overflow_on_a_sound_that_was_cut_is_confirmed_on_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny_models.PROBED_MODELS["whisper"][1], "max_source_positions", 200)
    monkeypatch.setattr(request.MediaRequest, "budget", 1)
    healthy = tiny_models.save("whisper", tiny_models.build("whisper"), tmp_path / "healthy")
    assert dtype_lint.check(healthy, "fp16").run.inputs == ["the built-in mix of sounds, cut to 3.0 s"]
    assert "the built-in silent audio" in dtype_lint.check(healthy, "fp16", deep=True).run.inputs
    report = dtype_lint.check(planted("model.encoder.layers.0.fc2", tmp_path / "source"), "fp16")
    assert (report.verdict, report.run.inputs) == ("fail", ["the built-in mix of sounds"])


def test_audio_that_is_longer_than_the_models_window_is_all_heard(tmp_path):
    folder = tiny_models.save("whisper", tiny_models.build("whisper"), tmp_path / "model")
    soundfile.write(tmp_path / "a.wav", tone(300, 2.5, 8000), 8000)
    heard = dtype_lint.check(folder, "fp16", audio=tmp_path / "a.wav").run.inputs[1:]
    assert [label.partition("a.wav")[2] for label in heard] == ["", ", 1.0 s further on", ", 2.0 s further on"]
