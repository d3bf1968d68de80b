"""Reads a small text file, however an editor or a shell saved it."""

import json
from pathlib import Path

from cloudrl.core.errors import Refused

MOST_BYTES = 4 * 2**20


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise Refused(f"{path} is over the limit of 4 MiB. Check that it is the right file.")
        return data.decode(json.detect_encoding(data), errors)  # UTF-8, 16 or 32, by its BOM
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise Refused(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
