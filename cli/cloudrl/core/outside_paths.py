"""The names under which files outside a run's folder are stored."""

from __future__ import annotations

import re

ABOVE = "cloudrl-above"  # stands for each `..`
# Stands for a container's `/`. Its files may be of any run of a pack, so they are only kept.
ROOT = "cloudrl-root/"


def stored_name(path: str) -> str:
    """Spells a path from the run's folder, or a glob, as the store does."""
    return re.sub(r"^(\.\./)+", lambda found: f"{ABOVE}/" * found[0].count("/"), path)


def working_path(name: str) -> str:
    """Spells a stored name as a path from the run's folder."""
    return re.sub(f"^({ABOVE}/)+", lambda found: "../" * found[0].count("/"), name)
