"""Reads compressed bodies, from a copy and within a limit."""

import gzip
import io
import zlib
from collections.abc import Callable
from functools import lru_cache

import zstandard

MAX_BODY_BYTES = 64 * 2**20
DECODING_ERRORS = (zlib.error, zstandard.ZstdError, OSError, EOFError)
_READABLE = ("gzip", "deflate", "zstd", "identity")


def decompress(content: bytes, encoding: str, limit: int = MAX_BODY_BYTES) -> bytes | None:
    """None for an unknown encoding, damaged data, or more than `limit` bytes once decoded."""
    try:
        match encoding.strip().lower():
            case "" | "identity":
                plain = content
            case "gzip":
                plain = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limit + 1)
            case "deflate":
                plain = zlib.decompressobj().decompress(content, limit + 1)
            case "zstd":
                reader = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)
                plain = reader.read(limit + 1)
            case _:
                return None
    except DECODING_ERRORS:
        return None
    return plain if len(plain) <= limit else None


def stream_decoder(encoding: str) -> Callable[[bytes], bytes] | None:
    """Decodes a stream a chunk at a time. None for an unknown encoding."""
    match encoding.strip().lower():
        case "" | "identity":
            return bytes
        case "gzip" | "deflate":
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    return None


@lru_cache(maxsize=32)
def readable_encodings(accepted: str) -> str:
    """A caller's Accept-Encoding without the encodings in which a reply could not be metered."""
    offers = [offer.strip() for offer in accepted.split(",")]
    return ", ".join(o for o in offers if o.partition(";")[0].strip().lower() in _READABLE) or "identity"
