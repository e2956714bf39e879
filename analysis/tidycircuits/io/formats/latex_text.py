"""Plain text as LaTeX that pdflatex compiles with no package, and how wide it then is."""

import re
import string
import unicodedata
from functools import lru_cache
from typing import NamedTuple

WIDEST_WORD = 120.0  # points; a wider one may break anywhere

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MATH = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)) | {
    "→": "rightarrow",
    "←": "leftarrow",
    "↔": "leftrightarrow",
    "≤": "leq",
    "≥": "geq",
    "≠": "neq",
    "≈": "approx",
    "±": "pm",
    "×": "times",
    "·": "cdot",
    "∞": "infty",
    "‖": "Vert",
    "\N{MICRO SIGN}": "mu",
}
_COMMANDS = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{symbol: f"$\\{name}$" for symbol, name in _MATH.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "[": "{[}",  # after a row's end, these two would be read as its options
    "*": "{*}",
    "−": "$-$",
    "–": r"\textendash{}",
    "—": r"\textemdash{}",
    "…": r"\dots{}",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "{'}",
    "“": "{``}",
    "”": "{''}",
    "ß": r"{\ss}",
    "æ": r"{\ae}",
    "ø": r"{\o}",
    "ł": r"{\l}",
}
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u030a": "r",
    "\u030c": "v",
    "\u0327": "c",
}
_ACCENTED = {
    composed: rf"{{\{command}{{{letter}}}}}"
    for letter in string.ascii_letters
    for accent, command in _ACCENTS.items()
    if len(composed := unicodedata.normalize("NFC", letter + accent)) == 1
}
_RAISED = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_LEVEL = "-0123456789"
_KNOWN = re.escape("".join([*_COMMANDS, *_ACCENTED, *_RAISED]))
_PIECE = re.compile(f"(?P<raised>[{_RAISED}]{{1,4}})|(?P<unknown>[^ -~{_KNOWN}]+)|.")

# Of Computer Modern at 8 points, rounded up. Any other sign counts as a W.
_POINTS = {
    character: points
    for characters, points in [
        (".,:;!'[]il", 2.45),
        (" -fj", 2.9),
        ("()rstI", 3.45),
        ("0123456789acegz_", 4.35),
        ("bdhknopquvxy" + _RAISED, 4.85),
        ("wABCDEFGHJKLNOPQRSTUVXYZ+=−×", 6.9),
        ("m%", 7.3),
        ("…", 11.5),
    ]
    for character in characters
}
_OTHER_SIGN = 9.2


class _Piece(NamedTuple):
    latex: str
    width: float


def escape(text: str) -> str:
    return " ".join(_word(word).latex for word in text.split())


def width(text: str) -> float:
    """In points at a size of 8, and rather too much than too little."""
    words = text.split()
    spaces = max(len(words) - 1, 0)
    return sum(_word(word).width for word in words) + spaces * _POINTS[" "]


def superscript(number: int) -> str:
    return str(number).translate(str.maketrans(_LEVEL, _RAISED))


@lru_cache(maxsize=4096)
def _word(word: str) -> _Piece:
    pieces = [_piece(match) for match in _PIECE.finditer(unicodedata.normalize("NFC", word))]
    points = sum(piece.width for piece in pieces)
    joint = r"\allowbreak{}" if points > WIDEST_WORD else ""
    return _Piece(joint.join(piece.latex for piece in pieces), points)


def _piece(match: re.Match[str]) -> _Piece:
    text = match[0]
    if match["unknown"]:
        return _unknown(text)
    points = sum(_POINTS.get(character, _OTHER_SIGN) for character in text)
    if match["raised"]:
        return _Piece(f"$^{{{text.translate(str.maketrans(_RAISED, _LEVEL))}}}$", points)
    if text in "-'" and match.string.startswith(text, match.end()):  # two would merge into one
        return _Piece(text + "{}", points)
    return _Piece(_COMMANDS.get(text) or _ACCENTED.get(text, text), points)


def _unknown(text: str) -> _Piece:
    """XeLaTeX and LuaLaTeX get the text. pdflatex would stop at it, and gets its code points."""
    codes = "(" + " ".join(f"U+{ord(character):04X}" for character in text) + ")"
    if not text.isprintable():
        return _Piece(codes, width(codes))
    return _Piece(rf"\ifdefined\Umathcode {text}\else{codes}\fi{{}}", width(codes))
