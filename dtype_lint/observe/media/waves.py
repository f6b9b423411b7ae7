"""The sounds that a speech model is run on: built-in ones, and the user's files in pieces that it can take."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtype_lint.errors import UsageError
from dtype_lint.numerics.formats import Array

SILENCE = "the built-in silent audio"

# It says `SPOKEN_WORDS`. Made with piper-tts 1.8.0, in the voice en_US-ljspeech-medium.
_SPEECH = Path(__file__).with_name("speech.flac")
_BUILT_IN_SECONDS = 2
# Whisper drops whatever comes after this, and the attention of other models grows with the square of the length.
_PIECE_SECONDS = 30
# Each piece takes a pass through the model, and a small compressed file can hold days of silence.
_MAX_MINUTES = 60
# Eight channels at 192 kHz. One piece then takes 184 MB while it is decoded.
_MAX_SAMPLES_PER_SECOND = 1_536_000


def built_in_sounds(rate: int) -> dict[str, Array]:
    time = np.arange(_BUILT_IN_SECONDS * rate) / rate
    waves = {
        "the built-in 440 Hz tone": 0.5 * np.sin(2 * np.pi * 440 * time),
        "the built-in rising tone": np.sin(2 * np.pi * (50 + 1500 * time) * time),
        "the built-in white noise": np.random.default_rng(0).uniform(-0.5, 0.5, time.size),
        SILENCE: np.zeros(time.size),
    }
    return {name: wave.astype(np.float32) for name, wave in waves.items()}


def vowels(rate: int) -> Array:
    """Syllables, much as a voice makes them: a buzz of gliding pitch, through two resonances that move."""
    time = np.arange(_BUILT_IN_SECONDS * rate) / rate
    pitch = 130 + 30 * np.sin(2 * np.pi * 0.8 * time)
    resonances = 550 + 250 * np.sin(2 * np.pi * 1.3 * time), 1600 + 600 * np.cos(2 * np.pi * 1.9 * time)
    phase, wave = 2 * np.pi * np.cumsum(pitch) / rate, np.zeros(time.size)
    for harmonic in range(1, 25):
        loudness = sum(1 / (1 + ((harmonic * pitch - resonance) / 90) ** 2) for resonance in resonances)
        wave += loudness * np.sin(harmonic * phase)
    wave *= np.sin(2 * np.pi * 2 * time) ** 2
    return np.asarray(0.7 * wave / np.abs(wave).max(), np.float32)


def speech(rate: int) -> Array:
    return AudioPiece(_SPEECH, 0, None).wave(rate)


class AudioPiece(NamedTuple):
    path: Path
    # Counted in samples, at the rate of the file. None is its end.
    start: int
    stop: int | None

    def wave(self, rate: int) -> Array:
        """One channel at `rate`, within [-1, 1]."""
        import soundfile
        import soxr

        with self.path.open("rb") as file:
            channels, file_rate = soundfile.read(
                file, start=self.start, stop=self.stop, dtype="float32", always_2d=True
            )
        if not np.isfinite(channels).all():
            raise ValueError("it holds NaN or Inf")
        # A file of floats may be on any scale, and models expect values within [-1, 1].
        channels /= np.abs(channels).max(initial=1)
        wave: Array = soxr.resample(channels.mean(axis=1), file_rate, rate)
        return wave


def labelled_sounds(paths: Iterable[Path]) -> dict[str, AudioPiece]:
    return {label: piece for path in paths for label, piece in pieces_of(path).items()}


def pieces_of(path: Path) -> dict[str, AudioPiece]:
    """Each under the label that reports give it. All are decoded once, so that a bad file is refused at the start."""
    import soundfile

    try:
        if path.suffix.lower() == ".raw":  # soundfile takes this ending to mean samples with no header.
            raise ValueError("a raw file does not state its sample rate; convert it to WAV")
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            length, rate = sound.frames, sound.samplerate
            _check_size(length, rate, sound.channels)
        pieces, size = {}, min(_PIECE_SECONDS * rate, length)
        for next_start in range(0, length, size):
            # The last piece overlaps the one before it, since a few samples alone would be too short to run.
            start = min(next_start, length - size)
            piece = AudioPiece(path, start, start + size)
            piece.wave(rate)
            pieces[f"the audio {path}" + (f" from {start / rate:.1f} s" if start else "")] = piece
    except (OSError, ValueError, soundfile.SoundFileError) as cause:
        reason = getattr(cause, "strerror", None) or getattr(cause, "error_string", None) or cause
        is_undecodable = isinstance(cause, soundfile.SoundFileError)
        advice = " --audio takes whole WAV, FLAC, Ogg and MP3 files." if is_undecodable else ""
        raise UsageError(f"{path}: cannot read the audio: {reason}{advice}") from None
    return pieces


def _check_size(length: int, rate: int, channels: int) -> None:
    if not length:
        raise ValueError("it is empty")
    if length == np.iinfo(np.int64).max:
        raise ValueError("its header gives no length, as when it was written to a pipe; encode it again to a file")
    if length > _MAX_MINUTES * 60 * rate:
        raise ValueError(f"it is longer than {_MAX_MINUTES} minutes; give a part of it")
    if rate * channels > _MAX_SAMPLES_PER_SECOND:
        raise ValueError(
            f"it has {rate * channels:,} samples a second over all channels, and the limit is "
            f"{_MAX_SAMPLES_PER_SECOND:,}; mix it to one channel or lower its rate"
        )
