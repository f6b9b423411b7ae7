"""A weight that the model needs, and that the checkpoint lacks or holds in another shape."""

from msgspec import Struct


class Misfit(Struct, frozen=True):
    # The stored name, or the name that the missing tensor would have.
    tensor: str
    # None for a tensor that is missing.
    stored_shape: tuple[int, ...] | None
    # None where the config does not say.
    needed_shape: tuple[int, ...] | None
    # The config's keys that give the needed shape, where they are known.
    config_keys: tuple[str, ...] = ()
    # For a missing tensor: one that the model has no place for, and that seems to be it.
    stored_as: str | None = None
    # Why the model may be meant to lack it.
    doubt: str | None = None
