"""Warns of folders whose data a snapshot leaves out, since a script may well train on nothing."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from cloudrl.core.metrics.files import known_format
from cloudrl.core.store.workspace import parent_folders
from cloudrl.spec.snapshot.archive import Archive
from cloudrl.spec.snapshot.rules import IGNORE_FILE, IgnoreRules, including_line, is_never_code
from cloudrl.spec.snapshot.select import CLUTTER
from cloudrl.spec.snapshot.sensitive import is_named_like_a_key

log = logging.getLogger(__name__)

_NO_DATA = re.compile(r"\..*|readme.*|.*\.md|__init__\.py|.*\.(py[cd]|so|o)", re.IGNORECASE)
_FOR_OUTPUT = re.compile(
    r"(?<![a-z])(out|output|result|log|checkpoint|ckpt|plot|figure|tmp|build|dist)s?(?![a-z])",
    re.IGNORECASE,
)
_SOURCES = (".py", ".sh", ".yaml", ".yml", ".json", ".gin")
_WRITING = re.compile(
    r"((mkdir|makedirs|save|dump|write)\w*[( ]|(save|out|output|log)[-_]?(dir|path|folder))[^)]*\Z",
    re.IGNORECASE,
)
# A URL, and a dictionary's key where it is set or looked up.
_NO_PATH = re.compile(r"""\w+://\S+|["']\w+["']\s*:|(?<=[\w\])])\[["']\w+["']\]""")


def warn_of_left_out_data(rules: IgnoreRules, code: Archive, typed: Sequence[str]) -> None:
    """Warns of each ignored folder that the code or the `typed` command may read data from."""
    present = {*code.folders, *parent_folders([*code.index, *code.folders])}
    lines: list[str] = []
    for folder in _without_content(rules, code):
        if not (example := _data_in(rules, folder)) or example in code.withheld:
            continue
        lines = lines or [*(f"={word}" for word in typed), *_source_lines(code)]
        before = list(_before_mentions(folder, lines))
        # One that is there, and empty, was kept for a reason, even if no line names it.
        if not all(map(_WRITING.search, before)) or (folder in present and not before):
            log.warning(
                "Runs get none of the ignored files in %s/, such as %s. If they read them, add "
                "the line `%s` to %s, or give --input %s. If not, the line `%s` there says so.",
                *(folder, example, line := including_line(folder, is_folder=True), IGNORE_FILE),
                *(shlex.quote(f"{folder}={os.path.relpath(rules.root / folder)}"), line[1:]),
            )


def _without_content(rules: IgnoreRules, code: Archive) -> Iterator[str]:
    """Lists the topmost folders of which the snapshot has nothing, or only files like a README."""
    content = (name for name in code.index if not _NO_DATA.fullmatch(os.path.basename(name)))
    filled = parent_folders(content) | {""}
    for parent in sorted(filled):
        for own in sorted(os.listdir(rules.root / parent)):
            name = os.path.join(parent, own)
            if name not in filled and name not in code.index and os.path.isdir(rules.root / name):
                yield name


def _data_in(rules: IgnoreRules, folder: str) -> str | None:
    """Finds a file that may be data, and so is in no folder that looks like a run's output."""
    for parent, folders, files in os.walk(rules.root / folder):
        name = os.path.relpath(parent, rules.root)
        if _is_no_place_for_data(rules, name) or any(map(known_format, files)):
            folders.clear()
            continue
        folders.sort()
        for path in (os.path.join(name, file) for file in sorted(files)):
            if not (_NO_DATA.fullmatch(Path(path).name) or _is_never_data(rules, path, False)):
                return path
    return None


def _is_no_place_for_data(rules: IgnoreRules, folder: str) -> bool:
    own = os.path.basename(folder)
    return (
        own.startswith(".")
        or bool(_FOR_OUTPUT.search(own))
        or CLUTTER.match_file(f"{own}/")
        or rules.ignores_folder(folder)
        or _is_never_data(rules, folder, True)
    )


def _is_never_data(rules: IgnoreRules, name: str, is_folder: bool) -> bool:
    is_key = is_named_like_a_key(name)
    return is_key or rules.forbids(name, is_folder) or is_never_code(rules.root, name, is_folder)


def _source_lines(code: Archive) -> Iterator[str]:
    names = (name for name in code.sources if name.endswith(_SOURCES) and name[0] != ".")
    return (line for name in names for line in code.text(name).splitlines())


def _before_mentions(folder: str, lines: list[str]) -> Iterator[str]:
    """Finds where lines name a folder as a path, and gives what comes before that."""
    own = os.path.basename(folder)
    name = re.escape(own)
    path = re.compile(rf"""["'/]{name}["'/]|(?<![\w.-]){name}/|(=|: |/){name}\s*$""")
    for line in lines:
        if own in line and (match := path.search(_NO_PATH.sub("", line))):
            yield match.string[: match.start()]
