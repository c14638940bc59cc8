"""The bytes of one sample in a shard. `tarfile` would take longer over the three headers than we do over the face."""

BLOCK = 512
END = bytes(2 * BLOCK)

_OWNER = b"0000644\0" + b"0000000\0" * 2
_TAIL = b"0" + bytes(100) + b"ustar\x0000" + bytes(247)
_TIME = b"00000000000\0"
_FIXED_SUM = sum(_OWNER + _TIME + b" " * 8 + _TAIL)


def member(name: str, content: bytes) -> bytes:
    """A ustar member with a short ASCII name. Its content starts BLOCK bytes in."""
    encoded, size = name.encode(), b"%011o\0" % len(content)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(encoded) + sum(size))
    padding = bytes(-len(content) % BLOCK)
    return b"".join((encoded.ljust(100, b"\0"), _OWNER, size, _TIME, checksum, _TAIL, content, padding))


def sample_end(shard: bytes, start: int) -> int:
    """Where the sample's three members end, by their headers; where they start, if a header is unreadable."""
    end = start
    try:
        for _ in range(3):
            size = int(shard[end + 124 : end + 135], 8)
            end += BLOCK + size + -size % BLOCK
    except ValueError:
        return start
    return end
