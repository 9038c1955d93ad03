"""StereoMorph shape files: XML-like tags that are not valid XML, with pixels from the top left corner."""

import re
from collections.abc import Iterator
from pathlib import Path

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy
from shapefinder.io.formats.exchange import (
    THREE_D_MESSAGE,
    ParsedAnnotations,
    arrange_named_landmarks,
    validate_scale,
)
from shapefinder.io.text import MAX_QUOTED_LENGTH, is_missing_value, parse_number, split_lines

_TAG = re.compile(r"<(/?)([^\s<>]+)[^<>]*>([^<]*)")
_MAX_TAG_DEPTH = 4


def is_stereomorph(file: AnnotationFile) -> bool:
    """Return whether `file` has a <shapes> tag."""
    return bool(re.search(r"(?i)<shapes\b", file.text))


def read_stereomorph(file: AnnotationFile) -> ParsedAnnotations:
    """Read the named landmarks and curves, and the scale, of the photo that has the file's name."""
    if "</shapes>" not in file.text.lower():
        raise ShapefinderError("is truncated: </shapes> is missing")
    named_points: dict[str, Array] = {}
    curves: dict[str, Array] = {}
    values = {}
    for line_number, tags, content in _parse_elements(file.text):
        if tags == ["landmarks.pixel"]:
            rows = _parse_matrix(content, line_number, has_row_names=True)
            named_points = {name: convert_from_xy(xy)[0] for name, xy in rows}
        elif len(tags) == 2 and tags[0] == "curves.pixel":
            rows = _parse_matrix(content, line_number, has_row_names=False)
            curves[tags[1]] = drop_missing_points(convert_from_xy([xy for _, xy in rows]))
        elif len(tags) == 1:
            values[tags[0]] = (content.strip(), line_number)
    if "landmarks" in values and not named_points:
        raise ShapefinderError(f"line {values['landmarks'][1]}: {THREE_D_MESSAGE}")
    scheme, (landmarks,) = arrange_named_landmarks([named_points])
    curve_names = tuple(sorted(curves))
    unit, _ = values.get("scaling.units", ("", 0))
    specimen = Specimen(
        landmarks=landmarks,
        curves=tuple(curves[name] for name in curve_names),
        scale=validate_scale(parse_number(*values.get("scaling", ("", 0)))),
        # The digitising app writes JavaScript's `undefined` if no unit was typed.
        unit="" if is_missing_value(unit) or unit == "undefined" else unit,
    )
    photo = Photo(Path(file.path.stem), UNKNOWN_SHAPE, (specimen,))
    return ParsedAnnotations([photo], scheme, curve_names, named_after_file=True)


def _parse_elements(text: str) -> Iterator[tuple[int, list[str], str]]:
    """Yield each element's line number, its path of tags below <shapes>, and its text."""
    text = "\n".join(split_lines(text))
    open_tags: list[str] = []
    line_number, offset = 1, 0
    for match in _TAG.finditer(text):
        line_number, offset = line_number + text.count("\n", offset, match.start()), match.start()
        is_closing, tag, content = match.groups()
        if not is_closing:
            open_tags.append(tag.lower())
            yield line_number, open_tags[1:_MAX_TAG_DEPTH], content
        elif not open_tags or open_tags.pop() != tag.lower():
            raise ShapefinderError(f"line {line_number}: </{tag[:MAX_QUOTED_LENGTH]}> closes no tag")


def _parse_matrix(content: str, first_line: int, has_row_names: bool) -> Iterator[tuple[str, list[float]]]:
    """Yield the first cell and the x, y of each row."""
    for line_number, line in enumerate(map(str.strip, content.split("\n")), first_line):
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) == 1:
            cells = line.rsplit(maxsplit=1 + has_row_names)
        if len(cells) == 3 + has_row_names:
            raise ShapefinderError(f"line {line_number}: {THREE_D_MESSAGE}")
        if len(cells) == 2 + has_row_names:
            yield cells[0], [parse_number(cell, line_number) for cell in cells[-2:]]
        elif cells:
            raise ShapefinderError(f"line {line_number}: {line[:MAX_QUOTED_LENGTH]!r} is not one 2D point")
