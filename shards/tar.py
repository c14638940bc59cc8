"""The bytes of one sample in a shard. `tarfile` would take longer over the three headers than we do over the face."""

BLOCK = 512
END = bytes(2 * BLOCK)  # Closes an archive.
MEMBERS_PER_SAMPLE = 3  # .jpg, .cls and .json

# The fields of a ustar header that are the same for every member.
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" + b"0000000\0"
_TIME = b"00000000000\0"
_TAIL = b"0" + bytes(100) + b"ustar\x0000" + bytes(247)  # A regular file, no link, the format's mark, and nothing else.
_BLANK_CHECKSUM = b" " * 8  # A header's checksum is the sum of its bytes, with spaces in the checksum's own place.
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + _BLANK_CHECKSUM + _TAIL)
_NAME_BYTES = 100
_SIZE_FIELD = slice(124, 135)  # In octal.


def member(name: str, content: bytes) -> bytes:
    """Return a ustar member with a short ASCII name. Its content starts BLOCK bytes in."""
    name_field = name.encode()
    size_field = b"%011o\0" % len(content)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(name_field) + sum(size_field))
    padding = bytes(-len(content) % BLOCK)
    return b"".join(
        (name_field.ljust(_NAME_BYTES, b"\0"), _MODE_AND_OWNER, size_field, _TIME, checksum, _TAIL, content, padding)
    )


def sample_end(shard: bytes, start: int) -> int:
    """Return where the sample at `start` ends, going by its headers, or `start` itself if one is unreadable."""
    end = start
    for _ in range(MEMBERS_PER_SAMPLE):
        header = shard[end : end + BLOCK]
        try:
            size = int(header[_SIZE_FIELD], 8)
        except ValueError:
            return start
        padding = -size % BLOCK
        end += BLOCK + size + padding
    return end
