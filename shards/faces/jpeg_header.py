"""Telling a plain JPEG from its header, without Pillow."""

JPEG_START = b"\xff\xd8"
_JPEG_SCAN = b"\xff\xda"
JPEG_END = b"\xff\xd9"
_PLAIN_SEGMENTS = (b"\xff\xe0", b"\xff\xdb", b"\xff\xc0", b"\xff\xc4", b"\xff\xdd")  # JFIF, tables, frame, restarts
_BASELINE_COLOUR = b"\xff\xc0\x00\x11\x08"  # The frame header of an 8-bit baseline JPEG with three channels.
_MAX_PLAIN_HEADER = 2048  # bytes


def plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Return the width and height of a baseline colour JPEG whose header holds nothing but what decoding needs."""
    if not data.startswith(JPEG_START):
        return None
    width = height = 0
    offset = len(JPEG_START)
    while offset < _MAX_PLAIN_HEADER and data[offset : offset + 2] in _PLAIN_SEGMENTS:
        if data.startswith(_BASELINE_COLOUR, offset):
            height = int.from_bytes(data[offset + 5 : offset + 7])
            width = int.from_bytes(data[offset + 7 : offset + 9])
        segment_length = int.from_bytes(data[offset + 2 : offset + 4])  # It does not count the two-byte marker.
        offset += 2 + segment_length
    if width and height and data.startswith(_JPEG_SCAN, offset):
        return width, height
    return None
