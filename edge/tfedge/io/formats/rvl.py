"""RVL, the lossless depth codec of ROS's compressedDepth (Wilson, "Fast Lossless Depth Image Compression", 2017).

The reference decoder, which the `rvl` package wraps, has no bounds checks, so a damaged frame crashes the process.
"""

import struct

import numpy as np

from tfedge.errors import InputError
from tfedge.io.formats.arrays import check_value_count

_HEADER = struct.Struct("<2I")
_DAMAGE_MESSAGE = "an RVL depth image is damaged or cut short"
# Nine nibbles hold 27 bits, which is more than any run within the size limit.
_MAX_NIBBLES_PER_INTEGER = 9
# The worst case is two run lengths and a 17-bit difference for each pixel.
_MAX_BYTES_PER_PIXEL = 4


def decode_rvl(data: bytes) -> np.ndarray:
    """Return the uint16 image in `data`, which has the width, the height and the RVL stream.

    The stream repeats a count of zero pixels, a count of nonzero pixels, and the differences between the latter.

    Raises:
        InputError: If `data` is damaged, or the image is over the size limit.
    """
    if len(data) < _HEADER.size:
        raise InputError(_DAMAGE_MESSAGE)
    width, height = _HEADER.unpack_from(data)
    pixel_count = width * height
    check_value_count(pixel_count)
    integers = _decode_integers(data[_HEADER.size : _HEADER.size + _MAX_BYTES_PER_PIXEL * pixel_count])

    # Only the walk from one pair of run lengths to the next is sequential.
    view, run_starts, index, decoded_count = integers.data, [], 0, 0
    while decoded_count < pixel_count and index + 1 < len(view) and (run_length := view[index] + view[index + 1]):
        run_starts.append(index)
        decoded_count += run_length
        index += 2 + view[index + 1]
    if not 0 < decoded_count == pixel_count or index > len(integers) or integers[index:].any():
        raise InputError(_DAMAGE_MESSAGE)

    length_indices = np.add.outer(run_starts, [0, 1]).ravel()
    is_nonzero = np.repeat(np.tile([False, True], len(run_starts)), integers[length_indices])
    zigzag_differences = np.delete(integers[:index], length_indices)
    pixels = np.zeros(pixel_count, np.uint16)
    pixels[is_nonzero] = np.cumsum((zigzag_differences >> 1) ^ -(zigzag_differences & 1), dtype=np.uint16)
    return pixels.reshape(height, width)


def _decode_integers(stream: bytes) -> np.ndarray:
    """Return the variable-length integers of `stream`. Each nibble has a continuation flag and three more bits."""
    # The nibbles fill little-endian 32-bit words from the top.
    octets = np.frombuffer(stream, "<u4", len(stream) // 4).astype(">u4").view(np.uint8)
    nibbles = np.column_stack([octets >> 4, octets & 15]).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max(initial=0) > _MAX_NIBBLES_PER_INTEGER:
        raise InputError(_DAMAGE_MESSAGE)
    # The last nibble of an integer is its most significant.
    integers, pending = nibbles[ends].astype(np.int32), np.flatnonzero(lengths > 1)
    for offset in range(1, _MAX_NIBBLES_PER_INTEGER):
        integers[pending] = integers[pending] << 3 | nibbles[ends[pending] - offset] & 7
        pending = pending[lengths[pending] > offset + 1]
    return integers
