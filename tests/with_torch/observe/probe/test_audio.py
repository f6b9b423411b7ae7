"""--audio, on a tiny seeded wav2vec2 with synthetic weights and on Whisper."""

import numpy as np
import pytest
import soundfile
import torch
import transformers

import dtype_lint
from tests.support import tiny_models
from tests.support.running import cli, only, serious, verdict_but_for_text
from tests.support.sounds import RATE, tone

WIDTH = 400


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    """Channel 3 of its first layer is tuned to 7 kHz, which is in no built-in sound but the noise."""
    torch.manual_seed(0)
    convolutions = {"conv_dim": (16, 16), "conv_kernel": (WIDTH, 8), "conv_stride": (WIDTH, 8)}
    config = transformers.Wav2Vec2Config(**tiny_models.ENCODER, **convolutions, feat_extract_norm="layer")
    model = transformers.Wav2Vec2ForCTC(config).eval()
    with torch.no_grad():
        model.wav2vec2.feature_extractor.conv_layers[0].conv.weight[3, 0] = torch.tensor(500 * tone(7000, WIDTH / RATE))
    folder = tmp_path_factory.mktemp("listener")
    model.save_pretrained(folder)
    return folder, model.half()


def test_an_overflow_that_only_the_users_audio_causes_is_found_late_in_the_file(listener, tmp_path):
    folder, in_fp16 = listener
    assert verdict_but_for_text(dtype_lint.check(folder, "fp16", probe=True)) == "pass"
    first_layer = in_fp16.wav2vec2.feature_extractor.conv_layers[0].conv
    assert first_layer(torch.tensor(tone(7000, 1)).half()[None, None])[0, :, 0].isinf().nonzero().tolist() == [[3]]

    wave = np.concatenate([0.1 * tone(200, 39, 48_000), tone(7000, 1, 48_000)])
    soundfile.write(tmp_path / "call.flac", np.stack([wave, wave], axis=1), 48_000)
    report = dtype_lint.check(folder, "fp16", probe=True, audio=tmp_path / "call.flac")
    found = only(serious(report))
    assert (verdict_but_for_text(report), found.module) == ("fail", "wav2vec2.feature_extractor.conv_layers.0.conv")
    assert "ch3 " in found.message
    assert "call.flac from 10.0 s" in found.message + found.how


def test_audio_that_is_too_short_to_run_is_named(listener, tmp_path):
    soundfile.write(tmp_path / "click.wav", np.ones(5), RATE)
    report = dtype_lint.check(listener[0], "fp16", probe=True, audio=tmp_path / "click.wav")
    assert verdict_but_for_text(report) == "unproven"
    assert "click.wav" in only(report.coverage.skipped).reason


def test_audio_that_cannot_be_used_is_never_dropped_in_silence(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(440, 1), RATE)
    folder = tiny_models.save("llama", tiny_models.build("llama"), tmp_path / "model")
    assert "add --probe" in cli("check", folder, "--no-run", "--audio", tmp_path / "a.wav").stderr
    remarks = dtype_lint.check(folder, "fp16", audio=tmp_path / "a.wav").remarks
    assert any(remark.startswith("--audio was not used: no part that was run") for remark in remarks)
    report = dtype_lint.check(folder, "fp16", probe=True, audio=tmp_path / "a.wav")
    assert "--audio was not used: this model takes no such input." in report.remarks


@pytest.mark.hub
def test_whisper_hears_the_users_audio(tmp_path):
    soundfile.write(tmp_path / "a.wav", 0.3 * tone(300, 3, 8000), 8000)
    report = dtype_lint.check("openai/whisper-tiny", "fp16", probe=True, audio=tmp_path / "a.wav")
    assert (verdict_but_for_text(report), report.probe.inputs[-1]) == ("pass", f"the audio {tmp_path / 'a.wav'}")


def test_a_speech_model_that_no_pattern_describes_does_not_pass_untested(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "encoder_num_hidden_layers": 1, "decoder_num_hidden_layers": 1}
    config = transformers.MoonshineConfig(vocab_size=300, **sizes)
    transformers.MoonshineForConditionalGeneration(config).save_pretrained(tmp_path)
    tiny_models.byte_tokenizer().save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    questions = dtype_lint.check(tmp_path, "bf16", probe=True).questions
    assert (questions["files"].state, questions["output"].state) == ("closed", "open")
