"""Decoding of uploaded photographs, in memory."""

import numpy as np
from fastapi import UploadFile
from PIL import Image

from tfedge.errors import InputError, add_error_context
from tfedge.io.formats.images import has_16_bits, read_image
from tfedge.io.frames import Frame

# Pillow decodes some other formats, such as EPS, with an external program and temporary files.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM")
_SIGNATURE_BYTES = 16
# A small PNG can decode to a gigabyte, which could end the process that runs the doors.
_MAX_FULL_SCALE_PIXELS = 64_000_000


def get_upload_name(upload: UploadFile) -> str:
    return upload.filename or "the image"


def decode_upload(upload: UploadFile) -> Frame:
    """Return the image in `upload` as a grayscale frame, or raise `InputError` with the file's name."""
    with add_error_context(name := get_upload_name(upload)):
        signature = upload.file.read(_SIGNATURE_BYTES)
        upload.file.seek(0)
        Image.init()
        is_heif = signature[4:8] == b"ftyp"
        if not (is_heif or any(accepts and accepts(signature) for _, accepts in map(Image.OPEN.__getitem__, _FORMATS))):
            raise InputError("expected a photograph in JPEG, HEIC, PNG, WebP, BMP, TIFF or PGM format")
        image = read_image(upload.file, _MAX_FULL_SCALE_PIXELS)
        return Frame(image=np.asarray(image if has_16_bits(image) else image.convert("L")), name=name)
