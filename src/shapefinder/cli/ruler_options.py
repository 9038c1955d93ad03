"""The `--ruler` option of `scales` and `detect`."""

import re
from argparse import Action, ArgumentError, ArgumentParser, Namespace, _ActionsContainer
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

_LENGTH = re.compile(r"\s*(\d*[.,]?\d+(?:[eE][+-]?\d+)?)\s*([^\W\d_]+)\s*")
_PIXEL_UNITS = ("px", "pixel", "pixels", "dpi")


class RulerOption(NamedTuple):
    """The value of `--ruler`. `marks` are two (row, column) points with pixel centres on integers."""

    photo: Path
    marks: list[tuple[float, float]]
    length: float
    unit: str


class _ParseRuler(Action):
    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        photo, *coordinates, length = values
        x1, y1, x2, y2 = map(self._parse_coordinate, coordinates)
        match = _LENGTH.fullmatch(length)
        value = float(match[1].replace(",", ".")) if match else 0.0
        if match is None or value == 0 or match[2].lower() in _PIXEL_UNITS:
            raise ArgumentError(self, f"{length!r} is not a length with its unit, such as 10mm")
        setattr(namespace, self.dest, RulerOption(Path(photo), [(y1, x1), (y2, x2)], value, match[2]))

    def _parse_coordinate(self, text: str) -> float:
        """Convert a distance from the image's corner to a pixel coordinate."""
        try:
            if isfinite(value := float(text)):
                return value - 0.5
        except ValueError:
            pass
        raise ArgumentError(self, f"{text!r} is not a coordinate in pixels")


def add_ruler_option(parser: _ActionsContainer, required: bool = False) -> None:
    """Add `--ruler` to a parser or to a group of its options."""
    parser.add_argument(
        "--ruler",
        action=_ParseRuler,
        nargs=6,
        required=required,
        metavar=("PHOTO", "X1", "Y1", "X2", "Y2", "LENGTH"),
        help="Two ticks of a ruler, or the ends of a scale bar, in pixels from PHOTO's top left corner, "
        "and their distance, such as 10mm. That ruler is then measured in each image.",
    )
