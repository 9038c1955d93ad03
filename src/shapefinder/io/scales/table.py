"""Reading a table with a scale for each photo, under the column titles that labs use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from math import isclose
from pathlib import Path

from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.units import convert_scale
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.exchange import validate_scale
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.scales.matching import ScaleEntry
from shapefinder.io.scales.units import DPI, PIXEL_TOKEN, ScaleUnit, parse_scale_unit, tokenize
from shapefinder.io.tables import (
    find_photo_column,
    find_table,
    fit_row_to_header,
    has_table,
    normalize_column_name,
)
from shapefinder.io.text import parse_number, split_lines

_SCALE_WORDS = {"scale", "scaling", "calibration", "conversion"}
_FILLER_WORDS = {*_SCALE_WORDS, "factor", "resolution", "ratio", "value", "x", "y"}
_EXTENT_WORDS = {"size", "width", "height", "length", "spacing"}
_BAR_WORDS = {*_SCALE_WORDS, "bar", "scalebar", "ruler", "reference", "known", "distance", "length"}
_UNIT_TITLE = re.compile(r"(?:(?:scale|length|px size|calibration) )?units?(?: of length)?")
_DIRECTORY_TITLES = ("directory", "dir", "folder")
_NUMBER_WITH_UNIT = re.compile(r"([+-]?[\d.,]*\d(?:[eE][+-]?\d+)?+)\s*([^\W\d_].*)")
_AGREEMENT_TOLERANCE = 0.01
"""Relative. Columns that state the same scale may be rounded differently."""


class _ColumnRole(IntEnum):
    """What a column states. Of several that give a scale, the earliest role supplies the value."""

    PIXEL_SIZE = auto()
    """Length per pixel, or its inverse."""
    SCALE = auto()
    """Titled only "scale", perhaps with a unit: a pixel size, unless it is the length of a bar."""
    BAR_PIXELS = auto()
    BAR_LENGTH = auto()
    DPI = auto()
    """Often a camera's nominal resolution, so it is read only if no other column gives a scale."""


@dataclass(frozen=True)
class _Column:
    index: int
    title: str
    role: _ColumnRole
    unit: ScaleUnit


@dataclass(frozen=True)
class _ScaleColumns:
    """A column of values, divided by the column of a bar's length in `pixels` if there is one."""

    value: _Column
    pixels: _Column | None = None


def has_scale_table(text: str) -> bool:
    """Return whether `text` has a header with columns for the photo and the scale."""
    return has_table(text, _is_header)


def parse_scale_table(text: str) -> list[ScaleEntry]:
    """Return an entry for each row that has a scale.

    Raises
    ------
    ShapefinderError
        If the columns or a cell can be read in more than one way. The message names them.
    """
    rows = find_table(text, _is_header)
    if rows is None:
        raise ShapefinderError("has no header with the columns image and scale")
    (header_line, header), *body = rows
    keys = [normalize_column_name(title) for title in header]
    photo_index = find_photo_column(keys)
    assert photo_index is not None
    sources = _select_scale_columns(_classify_columns(header))
    unit_index = next((index for index, title in enumerate(header) if _is_unit_title(title)), None)
    directory_index = next((keys.index(key) for key in _DIRECTORY_TITLES if key in keys), None)
    # `find_table` omits a row of units under the header.
    unit_row = " ".join(split_lines(text)[header_line : body[0][0] - 1]) if body else ""

    entries = []
    for row in body:
        line, cells = row[0], fit_row_to_header(row, header)
        row_unit = ("" if unit_index is None else cells[unit_index]) or unit_row
        scale = _read_row_scale(sources, cells, row_unit, line)
        if scale is None:
            continue
        if not cells[photo_index]:
            raise ShapefinderError(f"line {line}: has a scale, but its {header[photo_index]} cell is empty")
        directory = Path() if directory_index is None else parse_stored_path(cells[directory_index])
        frame = _parse_frame(cells[keys.index("frame")], line) if "frame" in keys else None
        entries.append(ScaleEntry(directory / parse_stored_path(cells[photo_index]), scale, frame))
    return entries


def _is_header(titles: list[str]) -> bool:
    has_photo_column = find_photo_column([*map(normalize_column_name, titles)]) is not None
    return has_photo_column and bool(_classify_columns(titles))


def _is_unit_title(title: str) -> bool:
    return _UNIT_TITLE.fullmatch(" ".join(tokenize(title))) is not None


def _classify_columns(titles: Sequence[str]) -> list[_Column]:
    classified = ((index, title, _classify_title(title)) for index, title in enumerate(titles))
    return [_Column(index, title, *meaning) for index, title, meaning in classified if meaning]


def _classify_title(title: str) -> tuple[_ColumnRole, ScaleUnit] | None:
    if _is_unit_title(title):
        return None
    tokens = tokenize(re.sub(r"(?i)pixelsize", "pixel size", title))
    is_pixel_extent = len(tokens) > 1 and tokens[0] == PIXEL_TOKEN and tokens[1] in _EXTENT_WORDS
    unit = parse_scale_unit([token for token in tokens[2 * is_pixel_extent :] if token not in _FILLER_WORDS])
    if unit == DPI:
        return _ColumnRole.DPI, unit
    if unit and (is_pixel_extent or unit.is_ratio):
        return _ColumnRole.PIXEL_SIZE, unit
    if unit and _SCALE_WORDS.intersection(tokens):
        return _ColumnRole.SCALE, unit

    # A plain length or distance is a measurement of the specimen; "distance in pixels" is ImageJ's term.
    if _BAR_WORDS.intersection(tokens) - {"length", "distance"} or title.lower() == "distance in pixels":
        unit_tokens = [token for token in tokens if token not in _BAR_WORDS]
        if unit_tokens == [PIXEL_TOKEN]:
            return _ColumnRole.BAR_PIXELS, ScaleUnit()
        if unit := parse_scale_unit(unit_tokens):
            return (_ColumnRole.PIXEL_SIZE if unit.is_ratio else _ColumnRole.BAR_LENGTH), unit
    return None


def _select_scale_columns(columns: Sequence[_Column]) -> list[_ScaleColumns]:
    """Return every way in which the columns give a scale, the preferred one first."""
    by_role = {role: [column for column in columns if column.role is role] for role in _ColumnRole}
    scale_columns, bar_lengths = by_role[_ColumnRole.SCALE], by_role[_ColumnRole.BAR_LENGTH]
    bar_pixels = by_role[_ColumnRole.BAR_PIXELS]
    if bar_pixels and not bar_lengths and scale_columns and not by_role[_ColumnRole.PIXEL_SIZE]:
        scale_column, pixel_column = scale_columns[0], bar_pixels[0]
        # Only titles that differ in the unit alone, as scale_px and scale_mm do, are clearly one bar.
        if (
            not scale_column.unit.unit
            or tokenize(scale_column.title)[:-1] != tokenize(pixel_column.title)[:-1]
        ):
            raise ShapefinderError(
                f"column {scale_column.title!r} may be the length of a pixel or of the bar in "
                f"{pixel_column.title!r}: rename it as pixel_size or as bar_length"
            )
        scale_columns, bar_lengths = [], scale_columns
    sources = [_ScaleColumns(column) for column in (*by_role[_ColumnRole.PIXEL_SIZE], *scale_columns)]
    sources += [_ScaleColumns(length, pixels) for length in bar_lengths for pixels in bar_pixels]
    sources = sources or [_ScaleColumns(column) for column in by_role[_ColumnRole.DPI]]
    if not sources:
        raise ShapefinderError(
            f"column {columns[0].title!r} alone gives no scale: add the bar's length both in pixels "
            "and in a unit (bar_px, bar_mm), or a column mm_per_px"
        )
    return sources


def _read_row_scale(
    sources: Sequence[_ScaleColumns], cells: Sequence[str], row_unit: str, line: int
) -> Scale | None:
    """Return the scale of one row, on which all of `sources` that are filled in must agree."""
    scales = {}
    for source in sources:
        scale = _read_cell(source.value, cells, row_unit, line)
        if scale and source.pixels:
            pixel_count = validate_scale(parse_number(cells[source.pixels.index], line), f"line {line}: ")
            scale = replace(scale, size=scale.size / pixel_count) if pixel_count else None
        if scale:
            scales[source] = scale
    if not scales:
        return None
    (first_source, first), *others = scales.items()
    for source, scale in others:
        size = convert_scale(Specimen(scale=scale.size, unit=scale.unit), first.unit) or scale.size
        if not isclose(size, first.size, rel_tol=_AGREEMENT_TOLERANCE):
            raise ShapefinderError(
                f"line {line}: columns {first_source.value.title!r} and {source.value.title!r} give "
                f"different pixel sizes, {first.size:g} and {size:g}: keep one"
            )
    return first


def _read_cell(column: _Column, cells: Sequence[str], row_unit: str, line: int) -> Scale | None:
    """Return the scale that a cell states, in the unit that its title, its row and its own text name."""
    cell = cells[column.index]
    number, cell_unit = match.groups() if (match := _NUMBER_WITH_UNIT.fullmatch(cell)) else (cell, "")
    value = validate_scale(parse_number(number, line), f"line {line}: ")
    if value is None:
        return None
    unit = column.unit
    # Under a title such as mm_per_px, a unit column belongs to the table's other measurements.
    for text in (cell_unit, "" if unit.is_ratio and unit.unit else row_unit):
        stated_unit = parse_scale_unit(tokenize(text))
        if stated_unit is None:
            raise ShapefinderError(
                f"line {line}: {text!r} is not the unit of a scale, such as mm, um/px or px/mm"
            )
        unit = _combine_units(
            unit, stated_unit, f"line {line}: the unit {text!r} contradicts column {column.title!r}"
        )
    return unit.to_scale(value)


def _combine_units(first: ScaleUnit, second: ScaleUnit, conflict_message: str) -> ScaleUnit:
    """Return the unit that has the direction of whichever is a ratio, and the length that either names."""
    if first.unit and second.unit and first.unit != second.unit:
        raise ShapefinderError(conflict_message)
    if (
        first.is_ratio
        and second.is_ratio
        and (first.is_inverse, first.factor) != (second.is_inverse, second.factor)
    ):
        raise ShapefinderError(conflict_message)
    return replace(second if second.is_ratio else first, unit=first.unit or second.unit)


def _parse_frame(cell: str, line: int) -> int | None:
    if cell and not cell.isdecimal() and cell.upper() != "NA":
        raise ShapefinderError(f"line {line}: frame {cell!r} is not a whole number from 0 up")
    return int(cell) if cell.isdecimal() else None
