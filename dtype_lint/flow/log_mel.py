"""A sound as Whisper takes it: the logarithm of its power in bands of pitch, for each short frame of time."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dtype_lint.numerics.formats import Array

_HIGHEST_HERTZ = 8000.0
_LEAST_POWER = 1e-10
# So many powers of ten below the loudest value are kept.
_DECADES = 8
# Slaney's scale of pitch is linear up to 15 mels at 1 kHz. Above that, the frequency grows 6.4 times in 27 mels.
_BEND_HERTZ, _BEND_MELS, _LOG_STEP = 1000.0, 15.0, float(np.log(6.4)) / 27


class LogMel(NamedTuple):
    bands: int
    rate: int
    # In samples: the length of a frame, and the distance from one to the next.
    window: int
    hop: int

    def of(self, wave: Array, frames: int) -> Array:
        """[frames, bands]. The wave is cut, or continued with silence, to fill them."""
        length = frames * self.hop
        wave = np.pad(wave[:length].astype(np.float64), (0, max(length - wave.size, 0)))
        centred = sliding_window_view(np.pad(wave, self.window // 2, "reflect"), self.window)[:: self.hop][:frames]
        power = np.abs(np.fft.rfft(centred * np.hanning(self.window + 1)[:-1])) ** 2
        decades = np.log10(np.maximum(power @ self._filters(), _LEAST_POWER))
        features: Array = _scaled(np.maximum(decades, decades.max() - _DECADES)).astype(np.float32)
        return features

    def largest(self) -> float:
        """No feature of a wave within [-1, 1] is further from zero. A Hann window adds up to half its length."""
        loudest = (self.window / 2) ** 2 * self._filters().sum(axis=0).max()
        return float(np.abs(_scaled(np.log10([_LEAST_POWER, max(loudest, _LEAST_POWER)]))).max())

    def _filters(self) -> Array:
        """[frequencies, bands]: triangles with an area of 1, whose corners are evenly spaced in pitch."""
        mels = np.linspace(0, _BEND_MELS + np.log(_HIGHEST_HERTZ / _BEND_HERTZ) / _LOG_STEP, self.bands + 2)
        corners = _BEND_HERTZ * np.where(mels < _BEND_MELS, mels / _BEND_MELS, np.exp((mels - _BEND_MELS) * _LOG_STEP))
        hertz = np.linspace(0, self.rate // 2, self.window // 2 + 1)
        triangles = sliding_window_view(corners, 3)
        return np.stack([np.interp(hertz, each, (0, 2 / (each[2] - each[0]), 0)) for each in triangles], axis=1)


def _scaled(decades: Array) -> Array:
    return np.asarray((decades + 4) / 4)
