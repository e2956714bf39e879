"""A plot as the bytes of a file."""

import io
import re
import warnings
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from plotnine import ggplot

_FONT = "DejaVu Sans"
_IN_A_VIEWER = b"'DejaVu Sans', Verdana, sans-serif"  # Verdana is about as wide
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
)


def draw(plot: "ggplot", format: str = "svg") -> bytes:
    """The same on every run, with labels such as `$x_$` left as text. An SVG's can be edited."""
    import plotnine as p9
    from matplotlib import font_manager, rc_context

    plot = plot + p9.theme(svg_usefonts=True)
    if _lacks_letters(plot):  # an SVG leaves them to its viewer; a PDF needs an installed font
        fonts = [_FONT, *(name for name in _CJK_FONTS if name in font_manager.get_font_names())]
        plot += p9.theme(text=p9.element_text(family=fonts), svg_usefonts=True)
    buffer = io.BytesIO()
    with rc_context({"svg.hashsalt": "x", "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        undated = {"Date" if format == "svg" else "CreationDate": None}
        plot.save(buffer, format=format, dpi=110, verbose=False, metadata=undated)
    return _shortened(buffer.getvalue()) if format == "svg" else buffer.getvalue()


def _shortened(svg: bytes) -> bytes:
    """Without indentation and unused names, with one font, and to a tenth of a point."""

    def rounded(place: re.Match[bytes]) -> bytes:
        on_one_line = re.sub(rb"\s+", b" ", place[0])
        return re.sub(rb"\d+\.\d+", lambda x: b"%g" % round(float(x[0]), 1), on_one_line)

    svg = re.sub(rb'<path d="[^"]*"', rounded, svg)
    svg = re.sub(rb' transform="rotate\(-0 [^"]*"', b"", svg)
    svg = re.sub(
        rb"<(?:use|text) [^>]*", lambda tag: re.sub(rb' [xy]="[^"]*"', rounded, tag[0]), svg
    )
    svg = re.sub(rb'<g id="[^"]*">', b"<g>", svg)
    svg = re.sub(rb'(<text style="[^"]*?)font-family: [^;"]*;? ?', rb"\1", svg)
    svg = svg.replace(b"<svg ", b'<svg font-family="' + _IN_A_VIEWER + b'" ', 1)
    return re.sub(rb">\n *<", b"><", svg)


def _lacks_letters(plot: "ggplot") -> bool:
    """Whether the default font cannot draw all of a plot's labels."""
    from matplotlib import font_manager

    if not isinstance(plot.data, pl.DataFrame):
        return False
    columns = plot.data.select(pl.col(pl.String, pl.Enum))
    letters = {letter for labels in columns for label in labels.unique() for letter in label or ""}
    font = font_manager.get_font(font_manager.findfont(_FONT))
    return not all(font.get_char_index(ord(letter)) for letter in letters if not letter.isascii())
