"""Small, valid content blocks of each type."""

import base64
import io
import struct
import wave
import zlib

import mcp_types as types


def _one_pixel_png() -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)  # 1x1, 8-bit greyscale
    pixels = zlib.compress(b"\x00\x80")  # no filter, mid grey
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def _silent_wav() -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(8000)
        wav.writeframes(bytes(16))
    return buffer.getvalue()


IMAGE = types.ImageContent(data=base64.b64encode(_one_pixel_png()).decode(), mime_type="image/png")
AUDIO = types.AudioContent(data=base64.b64encode(_silent_wav()).decode(), mime_type="audio/wav")


def text(value: str) -> types.TextContent:
    return types.TextContent(text=value)


def embedded(uri: str) -> types.EmbeddedResource:
    contents = types.TextResourceContents(uri=uri, mime_type="text/plain", text=f"Inline copy of {uri}.")
    return types.EmbeddedResource(resource=contents)
