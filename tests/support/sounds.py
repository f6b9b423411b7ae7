"""Synthetic sounds."""

import numpy as np

RATE = 16_000


def tone(hertz, seconds, rate=RATE):
    return np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)
