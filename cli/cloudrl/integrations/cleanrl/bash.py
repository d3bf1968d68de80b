"""Reads enough of bash's syntax to tell where its commands and words start and end."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_NOTHING = re.compile(r"[ \t\r]+|\\(\r?\n|\Z)|#.*")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|<[&>]?|>[>&|]?)(?!\()|&>>?")
_OPERATOR = re.compile(r"&&|\|[|&]?|;;|[;&()\n]")
_WORD_END = re.compile(r"[ \t\r\n;&|()]|[<>](?!\()|\\(\r?\n\s|\Z)|\Z")
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\$'(\\.|[^'\\])*'", re.DOTALL)
_OPENER = re.compile(r"""["`(]|[$<>]\(|\$\{""")
_OPENER_IN_QUOTES = re.compile(r"`|\$[({]")
_CLOSERS = {'"': '"', "`": "`", "(": ")", "{": "}"}


class Token(NamedTuple):
    kind: Literal["word", "redirection", "operator", "document"]
    text: str  # as it was written, quotes and all
    end: int


def tokens(script: str) -> Iterator[Token]:
    """Splits a script, and leaves out its comments. Raises ValueError if a quote is left open."""
    at = 0
    last = Token("operator", "", 0)
    delimiters: list[str] = []  # of the here-documents that start on the next line
    while at < len(script):
        if delimiters and last.text == "\n":
            for delimiter in delimiters:
                found = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE).search(script, at)
                at = found.end() if found else len(script)
            last, delimiters = Token("document", script[last.end : at], at), []
        elif found := _NOTHING.match(script, at):
            at = found.end()
            continue
        elif found := _REDIRECTION.match(script, at):
            last = Token("redirection", found[0], found.end())
        elif found := _OPERATOR.match(script, at):
            last = Token("operator", found[0], found.end())
        else:
            end = _end_of_word(script, at)
            if last.kind == "redirection" and last.text.lstrip("0123456789") in ("<<", "<<-"):
                delimiters.append(re.sub(r"""['"\\]""", "", script[at:end]))
            last = Token("word", script[at:end], end)
        at = last.end
        yield last


def _end_of_word(script: str, at: int) -> int:
    while not _WORD_END.match(script, at):
        at = _step(script, at, in_quotes=False)
    return at


def _step(script: str, at: int, in_quotes: bool) -> int:
    """Passes one character, or all that it opens."""
    if whole := _ESCAPE.match(script, at) or (None if in_quotes else _QUOTED.match(script, at)):
        return whole.end()
    if opener := (_OPENER_IN_QUOTES if in_quotes else _OPENER).match(script, at):
        closer, at = _CLOSERS[opener[0][-1]], opener.end()
        while not script.startswith(closer, at):
            if at >= len(script):
                raise ValueError(f"a {opener[0]} is never closed")
            is_comment = closer == ")" and script[at] == "#" and script[at - 1].isspace()
            comment = _NOTHING.match(script, at) if is_comment else None
            at = comment.end() if comment else _step(script, at, in_quotes=closer in '"`')
        return at + 1
    if script[at] == "'" and not in_quotes:
        raise ValueError("a ' is never closed")
    return at + 1
