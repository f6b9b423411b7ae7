"""The user's audio files, cut into pieces that a speech model can take."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dtype_lint.errors import UsageError
from dtype_lint.numerics.formats import Array
from dtype_lint.util.text import install_command

# Whisper drops whatever comes after this, and the attention of other models grows with the square of the length.
_PIECE_SECONDS = 30


class AudioPiece(NamedTuple):
    path: Path
    # Counted in samples, at the rate of the file.
    start: int
    stop: int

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


def pieces_of(path: Path) -> dict[str, AudioPiece]:
    """Each under the label that reports give it. All are decoded once, so that a bad file is refused at the start."""
    for package in ("soundfile", "soxr"):
        if importlib.util.find_spec(package) is None:
            raise UsageError(f"--audio needs {package}; {install_command('probe')}")
    import soundfile

    try:
        if path.suffix.lower() == ".raw":  # soundfile takes this ending to mean samples with no header.
            raise ValueError("a raw file does not state its sample rate; convert it to WAV")
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            length, rate = sound.frames, sound.samplerate
        if not length:
            raise ValueError("it is empty")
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
