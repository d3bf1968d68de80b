"""Tells which outputs are pictures and videos, and why a browser could not show one."""

import re
from collections.abc import Callable, Iterator
from posixpath import splitext

# None of these can hold a script, as SVG, HTML and PDF can.
_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".mp4": "video/mp4",
    ".m4v": "video/mp4",
    ".mov": "video/quicktime",
    ".webm": "video/webm",
    ".mkv": "video/x-matroska",
    ".ogv": "video/ogg",
    ".avi": "video/x-msvideo",
}
# In an MP4's index: a video track's handler, and then the name of that track's codec.
_CODEC = re.compile(rb"hdlr.{8}vide.*?stsd.{12}([ -~]{4})", re.DOTALL)
_INDEX_BYTES = 2**16
_MOST_BOXES = 20
_CONVERT = "Another player may show it. Browsers play H.264, and VP9 in a .webm file."

Read = Callable[[int, int], bytes]  # gives a file's bytes from an offset on, at most so many


def media_type(name: str) -> str | None:
    return _TYPES.get(splitext(name)[1].lower())


def why_not_shown(name: str, size: int, read: Read, is_live: bool) -> str:
    """Explains a file that the browser has failed to show. Only the browser knows that it has."""
    kind = media_type(name) or ""
    cut = "the run may still be writing it" if is_live else "its writer may never have closed it"
    if not size:
        return f"It is empty: {cut}."
    if kind.startswith("image/"):
        named = kind.removeprefix("image/").upper()
        return f"This browser cannot show it. It may be cut off, or no {named} despite its name."
    if read(4, 4) != b"ftyp":
        return f"This browser cannot read its format or its codec, or it is not whole. {_CONVERT}"
    boxes = list(_boxes(size, read))
    index = next((start for box, start, _ in boxes if box == b"moov"), None)
    if index is None or boxes[-1][2] > size:
        return f"It is only partly written, so it cannot be played: {cut}."
    codec = found[1].decode() if (found := _CODEC.search(read(index, _INDEX_BYTES))) else None
    if codec == "mp4v":
        return f"This browser cannot play its codec, mp4v, which OpenCV often writes. {_CONVERT}"
    what = f"its {codec} video" if codec else "it"
    return f"This browser cannot decode {what}. It may be damaged, or another player may show it."


def _boxes(size: int, read: Read) -> Iterator[tuple[bytes, int, int]]:
    """Yields the type, start and end of the first top-level boxes of an MP4 file."""
    start = 0
    for _ in range(_MOST_BOXES):
        if start >= size:
            return
        head = read(start, 16)
        length = int.from_bytes(head[:4], "big")
        length = int.from_bytes(head[8:], "big") if length == 1 else length
        yield head[4:8], start, (start := start + (length or size - start))
