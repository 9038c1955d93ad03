"""Reading geomorph's table of sliding semilandmarks."""

from pathlib import Path

from shapefinder.core.morphometrics.semilandmarks import Slider
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.tables import find_table, fit_row_to_header, normalize_column_name
from shapefinder.io.text import read_text

_COLUMNS = ("before", "slide", "after")


def read_slider_table(path: PathName) -> tuple[Slider, ...]:
    """Read the columns before, slide and after, which count points from 1, as indices from 0."""
    with add_path_to_errors(path):
        rows = find_table(
            read_text(Path(path)), lambda titles: {*map(normalize_column_name, titles)} >= {*_COLUMNS}
        )
        if rows is None or len(rows) < 2:
            raise ShapefinderError(f"has no rows under a header with the columns {', '.join(_COLUMNS)}")
        header = [normalize_column_name(title) for title in rows[0][1]]
        sliders = []
        for row in rows[1:]:
            cells = [fit_row_to_header(row, header)[header.index(title)] for title in _COLUMNS]
            if not all(cell.isdecimal() and int(cell) > 0 for cell in cells) or len({*map(int, cells)}) < len(
                cells
            ):
                raise ShapefinderError(
                    f"line {row[0]}: expected 3 distinct point numbers, got {', '.join(cells)}"
                )
            before, sliding, after = (int(cell) - 1 for cell in cells)
            sliders.append((before, sliding, after))
        return tuple(sliders)
