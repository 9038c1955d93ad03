"""The colours, markers and legends that all figures share."""

import math
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart; grey replaces its black.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#B8A900")
# Seven markers and eight colours give 56 distinct pairs.
_MARKERS = "os^DvPX"
_LEGEND_ROW_COUNT = 17
NEUTRAL_COLOUR = "#999999"


def get_group_colour(code: int) -> str:
    """Return the colour of the group with index `code`."""
    return _COLOURS[code % len(_COLOURS)]


def get_group_marker(code: int) -> str:
    """Return the marker of the group with index `code`."""
    return _MARKERS[code % len(_MARKERS)]


def escape_text(text: str) -> str:
    """Return `text` such that matplotlib shows it literally, and never parses it as mathematics."""
    return text.replace("$", r"\$")


def count_legend_columns(label_count: int) -> int:
    """Return the number of columns of a legend with `label_count` entries."""
    return math.ceil(label_count / _LEGEND_ROW_COUNT)


def add_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str) -> None:
    """Add a legend to the right of `axes`, where it hides no point."""
    legend = axes.legend(
        handles,
        [""] * len(labels),
        title=escape_text(title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        ncols=count_legend_columns(len(labels)),
        alignment="left",
    )
    # Set afterwards, because matplotlib 3.9 omits a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(escape_text(label))
