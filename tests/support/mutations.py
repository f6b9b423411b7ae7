"""Seeded damage to a checkpoint's shapes and config."""

import copy
import re

import numpy as np

_ODD_VALUES = (0, 1, 3, 7, -1, 10**6, 10**30, 0.5, 1e-320, 1e300, None, True, "x", [], [1], {})


def mutated(tensors, config, random):
    """Copies with one change, and that change in words. `random` is a `random.Random`."""
    tensors, config = dict(tensors), copy.deepcopy(config)
    change = random.choice((_change_config, _change_config, _reshape, _reshape, _resize_everywhere))
    return tensors, config, change(tensors, config, random)


def _places(config):
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _places(value)
        if not isinstance(value, str):
            yield config, key


def _change_config(tensors, config, random):
    section, key = random.choice(list(_places(config)))
    old = section[key]
    near = (old + 1, old - 1, old * 2, old // 2) * 3 if isinstance(old, int | float) else ()
    section[key] = random.choice(_ODD_VALUES + near)
    return f"{key} = {section[key]!r}"


def _reshape(tensors, config, random):
    """One tensor, or the same one in every layer, with a config that may not say what size it should have."""
    name = random.choice(sorted(tensors))
    shape = list(tensors[name].shape) or [1]
    axis = random.randrange(len(shape))
    resized = [[*shape[:axis], size, *shape[axis + 1 :]] for size in (0, 1, shape[axis] + 1, shape[axis] // 2)]
    shape = random.choice([*resized, *resized, shape[::-1], [*shape, 1], [2, *shape], shape[1:], []])
    kind = re.sub(r"\d+", "", name) if random.random() < 0.5 else None
    for other in tensors:
        if other == name or re.sub(r"\d+", "", other) == kind:
            tensors[other] = np.resize(tensors[other], shape)
    dropped = [(section, key) for section, key in _places(config) if "size" in key and random.random() < 0.2]
    for section, key in dropped:
        del section[key]
    return f"{name} = {shape}, without {[key for _, key in dropped]}"


def _resize_everywhere(tensors, config, random):
    """Every axis of one size, so that the tensors still agree with each other."""
    old = random.choice(sorted({size for values in tensors.values() for size in values.shape}))
    new, in_config = random.choice((0, 1, 2, old + 1, old + 2, old // 2)), random.random() < 0.7
    for name, values in tensors.items():
        tensors[name] = np.resize(values, [new if size == old else size for size in values.shape])
    for section, key in _places(config):
        if in_config and section[key] == old:
            section[key] = new
    return f"{old} -> {new}{' in the config too' * in_config}"
