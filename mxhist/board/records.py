"""TFRecord framing: an 8-byte length, its checksum, the data, and the data's checksum."""

from __future__ import annotations

import functools
import re
import struct
from typing import Callable, Iterator

from google_crc32c import value as _crc32c

_HEADER = struct.Struct("<QI")
_START = _HEADER.size
_CHECKSUM = struct.Struct("<I")
# Where a header may start: a length below 4 GiB, which no event reaches, and not zero.
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4})", re.DOTALL)


def frame(data: bytes) -> bytes:
    return _header(len(data)) + data + _CHECKSUM.pack(_masked_crc(data))


def unframe(content: bytes, on_fault: Callable[[str], None]) -> Iterator[bytes]:
    """Yield every sound record in `content`, and describe each fault to `on_fault`."""
    at, end = 0, len(content)
    while at < end:
        header = content[at : at + _START]
        size = _record_size(header)
        if size and (stop := at + size) <= end:
            data = content[at + _START : stop - 4]
            if _CHECKSUM.unpack_from(content, stop - 4)[0] == _masked_crc(data):
                yield data
                at = stop
                continue
        following = _next_header(content, at + 1)
        if following == end and (len(header) < _START or at + size > end):
            on_fault(f"its last record, at byte {at}, is cut short or still being written")
        else:
            on_fault(f"bytes {at} to {following} are damaged")
        at = following


@functools.lru_cache(maxsize=4096)
def _record_size(header: bytes) -> int:
    """Return the size of the whole record, or 0 if this is no sound header."""
    length = int.from_bytes(header[:8], "little")
    return _START + length + _CHECKSUM.size if header == _header(length) else 0


def _next_header(content: bytes, start: int) -> int:
    for match in _POSSIBLE_HEADER.finditer(content, start):
        if _record_size(content[match.start() : match.start() + _START]):
            return match.start()
    return len(content)


@functools.lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _masked_crc(length.to_bytes(8, "little")))


def _masked_crc(data: bytes) -> int:
    crc = _crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
