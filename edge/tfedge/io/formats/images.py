"""Decoding image files."""

import threading
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageOps

from tfedge.errors import InputError
from tfedge.io.formats.arrays import check_value_count
from tfedge.lazy_imports import import_extra

# The largest phone sensors have 200 megapixels. A photograph is halved until it is within `_MAX_DECODED_PIXELS`.
MAX_PHOTO_PIXELS, _MAX_DECODED_PIXELS = 256_000_000, 32_000_000
_PIXEL_LIMIT_LOCK = threading.Lock()
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def read_image(path: Path | BinaryIO, max_full_scale_pixels: int = MAX_PHOTO_PIXELS) -> Image.Image:
    """Decode the image at `path` and apply its EXIF orientation. A very large 8-bit image is reduced in scale.

    `max_full_scale_pixels` limits the formats other than JPEG, which take up to 4 bytes a pixel before that reduction.

    Raises:
        InputError: If it is invalid or too large, or if it is HEIF and that extra is not installed.
    """
    try:
        with warnings.catch_warnings(), path.open("rb") if isinstance(path, Path) else nullcontext(path) as file:
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = _open_image(file)
            if has_16_bits(image):
                check_value_count(image.width * image.height)
                if image.format == "PPM" and image.mode == "I":
                    _disable_pgm_scaling(image)
            else:
                image = _reduce_photo(image, max_full_scale_pixels)
            ImageOps.exif_transpose(image, in_place=True)
            return image
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise InputError("not a readable image (its format is unknown)") from error
    except (OSError, EOFError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"not a readable image ({str(error).strip()})") from error


def _open_image(file: BinaryIO) -> Image.Image:
    """Read the header. The format is detected by content, as phones and messengers misname files."""
    signature = file.read(32)
    file.seek(0)
    if signature[4:8] == b"ftyp" and signature[8:12] in _HEIF_BRANDS and b"avif" not in signature:
        return import_extra("pillow_heif", "heic", "a HEIC photograph").HeifImageFile(file)
    # Pillow's limit is process-wide, and refuses 200 megapixels. The caller checks the size before decoding.
    with _PIXEL_LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS
        try:
            return Image.open(file)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _reduce_photo(image: Image.Image, max_full_scale_pixels: int) -> Image.Image:
    pixel_count, factor = image.width * image.height, 1
    is_jpeg = image.format in ("JPEG", "MPO")
    if pixel_count > (max_pixels := MAX_PHOTO_PIXELS if is_jpeg else max_full_scale_pixels):
        raise InputError(f"{pixel_count:,} pixels is over the limit of {max_pixels:,}")
    while pixel_count > _MAX_DECODED_PIXELS * factor**2:
        factor *= 2
    if factor == 1:
        return image
    # JPEG decodes directly at the reduced scale.
    if is_jpeg:
        image.draft(None, (image.width // factor, image.height // factor))
        return image
    return (image.convert("RGB") if image.mode in ("1", "P", "PA") else image).reduce(factor)


def _disable_pgm_scaling(image: "Image.Image") -> None:
    """Stop Pillow from scaling a PGM's values from its declared maximum to 65535, which would change the depth."""
    tile = image.tile[0]  # type: ignore[attr-defined]
    if tile.codec_name != "raw":
        image.tile = [tile._replace(args=(*tile.args[:-1], 65535))]  # type: ignore[attr-defined]


def has_16_bits(image: Image.Image) -> bool:
    """Return whether `image` has one channel of 16 bits or more, as depth and raw infrared do."""
    return image.mode.startswith(("I", "F"))
