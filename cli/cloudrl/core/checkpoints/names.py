"""Reads the numbers in a checkpoint's name: steps, epochs, times, scores, shards and seeds."""

from __future__ import annotations

import posixpath
import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple


class Kind(Enum):
    STEP = "step"
    COUNT = "count"  # of epochs, updates or saves
    TIME = "time"
    BARE = "bare"  # the name does not say
    PART = "part"  # an agent or a rank, unless its values say otherwise: skrl saves agent_4800.pt
    SHARD = "shard"
    SCORE = "score"  # a reward, a loss, or any other fraction


PROGRESS = (Kind.STEP, Kind.COUNT, Kind.TIME)


class Field(NamedTuple):
    kind: Kind
    value: float


class Name(NamedTuple):
    pattern: str  # the path, with * for each field
    fields: tuple[Field, ...]


_LABELS = {
    Kind.STEP: r"(global|env|time|train|total)?steps?|frames?",
    Kind.COUNT: r"e|eps?|epochs?|episodes?|it|itr|iters?|iterations?|updates?|ckpt|checkpoint",
    Kind.PART: r"agent|player|policy|actor|critic|q|qf|rank|worker|member|expert|part|shard",
    Kind.SCORE: r"rew|rewards?|ret|returns?|score|loss|acc|accuracy|err|error",
}
# These tell one model from another, so they stay in the pattern.
_IDENTITY = re.compile(r"v|ver|version|seed|lr|gamma|bs|size|dim|hidden|width|layers?")
_IDENTITY_IF_SMALL = re.compile(r"s|p|run|trial|fold|task|level|stage|phase|env|team")
_NUMBER = re.compile(
    r"""(?P<shard>\d+-of-\d+)
    | (?P<time>
        (?:\d{2,4}-\d\d-\d\d | 20\d\d_?[01]\d_?[0-3]\d)
          [-_T ]\d\d(?:[-_:.]?\d\d){1,2}(?:[-_.]\d{6})?
        | 20\d\d-\d\d-\d\d | 1\d{9}\.\d+
      )(?!\d)
    | (?:(?<=[-_=\[])-)? (?: \d+(?:\.\d+)?(?:e[-+]\d+)? | (?<=[-_=\[])(?:nan|inf)(?![a-z]) )""",
    re.VERBOSE,
)
_SUFFIX = re.compile(r"\.[A-Za-z]+\d?$")  # the 5 of .h5 is no number
_MODEL = r"(?:model|checkpoint|ckpt|agent|policy|weight)s?"
_ROLE = re.compile(rf"(?<![a-z])(?:{_MODEL})?(best|final|last|latest)(?:{_MODEL})?(?![a-z])")
_BEST_FOLDER = re.compile(rf"(^|/)({_MODEL}[-_]?)?best([-_]?{_MODEL})?/")
_DRAFT = re.compile(r"\.(tmp|temp|part|partial|lock)$|^\.?te?mp[-_.]|-tmp(-\d+)?$|_temp$")
_AUXILIARY = re.compile(
    r"optimi[sz]er|(?<![a-z])(?<!actor[-_])(optim|opt|critic|value|target|buffer)(?![a-z])"
    r"|normali[sz]e|obs_rms|preprocessor|scaler|scheduler|(?<![a-z])(stats|rng)(?![a-z])"
    r"|(?<!\.index)\.(json|jsonl|ya?ml|csv|txt|log|meta)$|\.data-|^checkpoint$"
)
_SEED = re.compile(r"seed[-_=]?(\d+)", re.IGNORECASE)


@lru_cache(maxsize=2**16)
def parse(path: str) -> Name:
    """Finds a path's numbers. Those in its folders count only if the file's name has no step."""
    folder, slash, base = path.rpartition("/")
    suffix = "".join(_SUFFIX.findall(base))
    above, own = _parse(folder + slash), _parse(base[: len(base) - len(suffix)])
    kinds = {field.kind for field in own.fields}
    counts_above = any(field.kind in (Kind.STEP, Kind.COUNT) for field in above.fields)
    if kinds.intersection(PROGRESS) or (Kind.BARE in kinds and not counts_above):
        above = Name(folder + slash, ())
    return Name(above.pattern + own.pattern + suffix, above.fields + own.fields)


def role(path: str) -> str | None:
    """Returns the word, such as best or last, by which the script marks a checkpoint."""
    found = _ROLE.search(posixpath.basename(path).lower())
    if found:
        return found[1]
    return "best" if _BEST_FOLDER.search(path.lower()) else None


def is_draft(path: str) -> bool:
    """Returns whether a path is the temporary name of a checkpoint that is being written."""
    return bool(_DRAFT.search(posixpath.basename(path)))


def is_auxiliary(path: str) -> bool:
    """Returns whether a file is named like a model's companion, such as a replay buffer."""
    return bool(_AUXILIARY.search(posixpath.basename(path).lower()))


def seeds(path: str) -> tuple[str, ...]:
    return tuple(_SEED.findall(path))


def _parse(text: str) -> Name:
    fields = []

    def blank(match: re.Match[str]) -> str:
        field = _field(match)
        if field is None:
            return match.group()
        fields.append(field)
        return "*"

    return Name(_NUMBER.sub(blank, text), tuple(fields))


def _field(match: re.Match[str]) -> Field | None:
    text, before, after = match.group(), match.string[: match.start()], match.string[match.end() :]
    if match.lastgroup == "shard":
        return Field(Kind.SHARD, int(text.partition("-")[0]))
    if match.lastgroup == "time":
        return Field(Kind.TIME, int(re.sub(r"\D", "", text).ljust(20, "0")))
    value = float(text)
    label = "".join(re.findall(r"([A-Z]?[a-z]+|[A-Z]+)[-_=.\[]{0,2}$", before)).lower()
    if re.match(r"[-_]?(time)?steps(?![-_=]?\d)", after):
        return Field(Kind.STEP, value)
    if _IDENTITY.fullmatch(label) or (value < 100 and _IDENTITY_IF_SMALL.fullmatch(label)):
        return None
    kind = next((kind for kind, words in _LABELS.items() if re.fullmatch(words, label)), Kind.BARE)
    is_whole_by_nature = kind is Kind.COUNT and not label.startswith("epoch")  # eps0.1, ckpt_0.9
    if (kind in (Kind.BARE, Kind.PART) or is_whole_by_nature) and not text.isdigit():
        return Field(Kind.SCORE, value)
    is_in_word = before[-1:].isalpha() and len(text) == 1 and label != "model"  # td3, a2c
    return None if kind is Kind.BARE and is_in_word else Field(kind, value)
