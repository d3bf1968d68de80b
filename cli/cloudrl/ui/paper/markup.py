"""Escapes users' text, so that LaTeX and Markdown show it as it is."""

import re
import unicodedata

from cloudrl.ui.run_text import without_codes

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "\N{DAGGER}": r"$\dagger$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "∞": r"$\infty$",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    "\N{LEFT SINGLE QUOTATION MARK}": r"\textquoteleft{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": r"\textquoteright{}",
    "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}",
    "\N{MICRO SIGN}": r"$\mu$",
    "ϵ": r"$\epsilon$",
    "°": r"$^\circ$",
    "²": "$^2$",
    "³": "$^3$",
    "·": r"$\cdot$",
    "≈": r"$\approx$",
    "→": r"$\rightarrow$",
    **{letter: letter for letter in "ßæÆøØœŒłŁ"},
}
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]")


def latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", without_codes(text))))
    # Two dashes would become one, and a rule or a row's end would take a [, ( or * for its own.
    return re.sub(r"(?<=-)(?=-)|^(?=\s*[\[(*])", "{}", escaped)


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    if character in _GREEK_LETTERS:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.title() if character.isupper() else name.lower()}$"
    if _ACCENTED.fullmatch(unicodedata.normalize("NFD", character)) and ord(character) < 0x180:
        return character
    # XeLaTeX and LuaLaTeX take any character, where pdfLaTeX would stop.
    return rf"{{\ifdefined\Umathchar {character}\else U+{ord(character):04X}\fi}}"


def markdown(text: str) -> str:
    # An underscore inside a word means nothing, so names like learning_rate stay readable.
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-]"
    return re.sub(special, r"\\\g<0>", without_codes(text))
