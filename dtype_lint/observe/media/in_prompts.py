"""Prompts in which a tower's features take the place of some tokens."""

from collections.abc import Iterator

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.rows import Media, Sample
from dtype_lint.observe.media.request import MediaRequest

# The short run gives the text model so many features of one built-in image.
_SHORT_FEATURES = 12
_WORDS_AFTER = 4


def samples(request: MediaRequest, *, is_compared: bool = False) -> Iterator[Sample]:
    """For a comparison, two models must get the features of the same places, and a whole sentence after them."""
    entry = next((node.op for node in request.plan.nodes if isinstance(node.op, ops.Features)), None)
    if entry is None or not request.features:
        return
    words = request.text().built_in[0].ids[: None if is_compared else 1 + _WORDS_AFTER]
    room = request.plan.longest_input - len(words)
    for number, source in enumerate(request.features):
        is_extra = request.purpose != "deep" and source.label not in request.images
        if not source.media or room < 1 or (is_extra and number):
            continue
        most = min(room, _SHORT_FEATURES) if is_extra and request.purpose == "short" else room
        media = _some(source.media, most, evenly=is_compared)
        ids = (words[0], *[entry.placeholder] * len(media.values), *words[1:])
        yield Sample(source.label, ids, media=media, media_at=1)


def _some(media: Media, most: int, *, evenly: bool) -> Media:
    """The largest features, or evenly spaced ones."""
    if len(media.values) <= most:
        return media
    chosen = np.sort(np.argsort(-np.abs(media.values).max(axis=1))[:most])
    if evenly:
        chosen = np.arange(most) * len(media.values) // most
    later = {layer: values[chosen] for layer, values in media.later.items()}
    return Media(media.values[chosen], (1, most), is_whole=False, later=later)
