"""References, which stand in a plan for the credentials that were typed into a command.

`<secret:HF_TOKEN_3FA9C1D2>` has a name and a fingerprint, so that two values stay two
configurations. The value reaches the runner in the variable `CLOUDRL_SECRET_HF_TOKEN_3FA9C1D2`.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping

from cloudrl.core.errors import CloudrlError

PREFIX = "CLOUDRL_SECRET_"
REFERENCE = re.compile(r"<secret:([A-Z\d_]+_[\dA-F]{8})(?::(json|ascii|hydra))?>")

# How cloudrl itself may have spelled a parameter.
SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "ascii": lambda text: json.dumps(text)[1:-1],
    "hydra": lambda text: re.sub(r'(\\+)(?="|\Z)', r"\1\1", text).replace('"', '\\"'),
}


def fingerprint(value: str) -> str:
    return hashlib.sha256(b"cloudrl " + os.fsencode(value)).hexdigest()[:8].upper()


def variable_for(name: str, value: str) -> str:
    stem = "_".join(re.findall(r"[A-Z\d]+", name.upper()))[-40:].lstrip("0123456789_") or "VALUE"
    return f"{PREFIX}{stem}_{fingerprint(value)}"


def name_in(variable: str) -> str:
    """Returns the name that a reference's value was typed under."""
    return variable[len(PREFIX) :].rpartition("_")[0]


def reference_to(variable: str, spelling: str = "") -> str:
    return f"<secret:{variable[len(PREFIX) :]}{spelling and ':'}{spelling}>"


def variables_in(text: str) -> list[str]:
    return [PREFIX + match[1] for match in REFERENCE.finditer(text)]


def revealed(text: str, values: Mapping[str, str]) -> str:
    """Fills the references whose variables are among `values`."""

    def value(match: re.Match[str]) -> str:
        found = values.get(PREFIX + match[1])
        return match[0] if found is None else SPELLINGS[match[2] or ""](found)

    return REFERENCE.sub(value, text)


def filled(text: str) -> str:
    """Fills every reference from the runner's variables."""
    for variable in variables_in(text):
        if variable not in os.environ:
            raise CloudrlError(f"the secret {variable} did not reach the runner")
    return revealed(text, os.environ)
