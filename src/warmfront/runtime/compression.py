"""Compressed bodies. A few kilobytes can unpack to gigabytes, so they are unpacked a piece at a time."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from warmfront.compat import zstd

MAX_BODY_BYTES = 64 * 2**20
DECODING_ERRORS = (zlib.error, zstd.ZstdError, LookupError)
_PIECE_BYTES = 2**18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class _Codec(NamedTuple):
    compress: Callable[[bytes], bytes]
    new_decompressor: Callable[[], Any]


_CODECS = {
    "gzip": _Codec(partial(gzip.compress, compresslevel=6), partial(zlib.decompressobj, _GZIP_OR_ZLIB)),
    "deflate": _Codec(zlib.compress, partial(zlib.decompressobj, _GZIP_OR_ZLIB)),
    "zstd": _Codec(zstd.compress, zstd.ZstdDecompressor),
}
_PLAIN = ("", "identity")


class Unpacker:
    """Undoes a Content-Encoding on a body that arrives in chunks."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding.strip().lower()
        self._frame: Any = None  # a body can be several compressed frames in a row

    def pieces(self, chunk: bytes) -> Iterator[bytes]:
        """Raises one of `DECODING_ERRORS` for damaged data or an unknown encoding."""
        if self._encoding in _PLAIN:
            yield chunk
            return
        while chunk or self._frame:
            frame = self._frame = self._frame or _CODECS[self._encoding].new_decompressor()
            piece = frame.decompress(chunk, _PIECE_BYTES)
            yield piece
            if frame.eof:
                chunk, self._frame = frame.unused_data, None
            elif piece:
                chunk = getattr(frame, "unconsumed_tail", b"")  # zstd keeps the rest itself
            else:
                return


def decompress(content: bytes, encoding: str, limit: int = MAX_BODY_BYTES) -> bytes | None:
    """None for an unknown encoding, damaged data, or more than `limit` bytes once unpacked."""
    pieces, size = [], 0
    try:
        for piece in Unpacker(encoding).pieces(content):
            pieces.append(piece)
            size += len(piece)
            if size > limit:
                return None
    except DECODING_ERRORS:
        return None
    return b"".join(pieces)


def compress(content: bytes, encoding: str) -> bytes:
    """`encoding` is one that `decompress` could read."""
    name = encoding.strip().lower()
    return content if name in _PLAIN else _CODECS[name].compress(content)


@lru_cache(maxsize=32)
def readable_encodings(accepted: str) -> str:
    """A caller's Accept-Encoding without the encodings in which a reply could not be metered."""
    offers = [offer.strip() for offer in accepted.split(",")]
    readable = [
        offer for offer in offers if offer.partition(";")[0].strip().lower() in (*_CODECS, "identity")
    ]
    return ", ".join(readable) or "identity"
