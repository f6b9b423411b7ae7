"""Which maker gives the samples of a part."""

from collections.abc import Callable, Iterable

from dtype_lint.flow import ops
from dtype_lint.flow.rows import Sample
from dtype_lint.observe.media import autoencoders, images, in_prompts, sounds
from dtype_lint.observe.media.request import MediaRequest

MAKERS: dict[type[ops.MediaInput], Callable[[MediaRequest], Iterable[Sample]]] = {
    ops.Image: images.samples,
    ops.Sound: sounds.samples,
    ops.Latents: autoencoders.latents,
    ops.Picture: autoencoders.pictures,
}


def media_samples(request: MediaRequest) -> Iterable[Sample]:
    """They are made one at a time. For a text model, they are prompts that hold its towers' features."""
    return MAKERS[type(request.op)](request) if request.op else in_prompts.samples(request)
