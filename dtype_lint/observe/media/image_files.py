"""The user's image files."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dtype_lint.errors import UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow holds a pixel in four bytes, and an image twice while it is turned or converted.
MAX_PIXELS = 40_000_000
# Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "PPM")


def labelled_images(paths: Sequence[Path]) -> dict[str, Path]:
    """Each is decoded now, to fail early, and again when its turn comes, as all at once could fill the memory."""
    for path in paths:
        read_image(path)
    return {f"the image {path}": path for path in paths}


def read_image(path: Path) -> "Image":
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = f"{path}: the image has more than {MAX_PIXELS:,} pixels, which is the limit; make it smaller"
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UsageError(too_large)
            ImageOps.exif_transpose(image, in_place=True)
            return image.convert("RGB")
    except Image.DecompressionBombError:
        raise UsageError(too_large) from None
    except UnidentifiedImageError:
        raise UsageError(f"{path}: cannot read the image: it is none of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError) as cause:
        raise UsageError(f"{path}: cannot read the image: {getattr(cause, 'strerror', None) or cause}") from None
