"""Reading the files of --audio. All are synthetic."""

import numpy as np
import pytest
import soundfile

from dtype_lint.errors import UsageError
from dtype_lint.observe.media.waves import pieces_of
from tests.support.running import only
from tests.support.sounds import RATE, tone


@pytest.mark.parametrize("ending", ["wav", "flac", "ogg", "mp3"])
def test_audio_keeps_its_pitch_and_length_at_the_models_rate(ending, tmp_path):
    soundfile.write(tmp_path / f"a.{ending}", 0.5 * tone(440, 2, 44_100), 44_100)
    wave = only(list(pieces_of(tmp_path / f"a.{ending}").values())).wave(RATE)
    assert wave.size == pytest.approx(2 * RATE, rel=0.05)
    assert np.abs(np.fft.rfft(wave)).argmax() * RATE / wave.size == pytest.approx(440, abs=1)


def test_floats_on_the_scale_of_integers_are_brought_into_range(tmp_path):
    soundfile.write(tmp_path / "a.wav", 32_767 * tone(440, 1), RATE, "FLOAT")
    assert np.abs(only(list(pieces_of(tmp_path / "a.wav").values())).wave(RATE)).max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("not a sound"), "Format not recognised"),
        (lambda path: soundfile.write(path, np.zeros(0), RATE), "it is empty"),
        (lambda path: soundfile.write(path, np.full(9, np.nan), RATE, "FLOAT"), "it holds NaN"),
        (lambda path: soundfile.write(path, np.zeros(36_001), 10), "it is longer than 60 minutes"),
        (lambda path: soundfile.write(path, np.zeros((9, 9)), 192_000), "it has 1,728,000 samples a second"),
    ],
)
def test_a_bad_audio_file_is_refused_with_its_name_and_the_cause(write, cause, tmp_path):
    write(tmp_path / "a.wav")
    with pytest.raises(UsageError, match=f"a.wav: cannot read the audio: {cause}"):
        pieces_of(tmp_path / "a.wav")


def test_a_file_with_no_header_is_refused(tmp_path):
    (tmp_path / "a.raw").write_bytes(bytes(1000))
    with pytest.raises(UsageError, match="convert it to WAV"):
        pieces_of(tmp_path / "a.raw")
