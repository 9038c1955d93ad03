"""A figure as an SVG, PDF or PNG file, in the style that all figures share."""

from collections.abc import Callable
from io import BytesIO

import matplotlib.style
from matplotlib.figure import Figure

_FILE_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 300,
    # Journals ask for editable text.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    # With the dates left out, the same analysis gives the same bytes.
    "svg.hashsalt": "shapefinder",
}
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def render_figure(
    draw: Callable[[Figure], object], size_inches: tuple[float, float], file_format: str
) -> bytes:
    """Return what `draw` puts on an empty figure of (width, height) `size_inches`.

    `file_format` is "svg", "pdf" or "png". The caller's matplotlib style has no effect on the file.
    """
    content = BytesIO()
    with matplotlib.style.context(["default", _FILE_STYLE]):
        figure = Figure(figsize=size_inches, layout="constrained")
        draw(figure)
        figure.savefig(content, format=file_format, metadata=_METADATA[file_format])
    return content.getvalue()
