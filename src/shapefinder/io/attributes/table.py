"""Attribute tables: CSV files and spreadsheets with a row for each specimen or image."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.annotation_file import SPREADSHEET_SUFFIXES, AnnotationFile, read_worksheets
from shapefinder.io.tables import Row, find_photo_column, find_table, fit_row_to_header, normalize_column_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *SPREADSHEET_SUFFIXES)

_ID_TITLES = ("id", "specimen_id", "specimen", "name", "label")
# Narrower than the markers of a missing number, because "none" and "-" are valid levels of a factor.
_MISSING_VALUES = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "?")


@dataclass(frozen=True)
class AttributeRow:
    """One row of an attribute table.

    Attributes
    ----------
    line_number : int
        The row's line in the file, from 1.
    id, image : str
        The keys; empty where the table or the row has none.
    values : Mapping[str, str]
        The other cells by column title, without missing values.
    """

    line_number: int
    id: str
    image: str
    values: Mapping[str, str]


@dataclass(frozen=True)
class AttributeTable:
    """The `rows` of the file `source`, and the titles of its attribute `columns`."""

    source: Path
    columns: tuple[str, ...]
    rows: tuple[AttributeRow, ...]


def read_attribute_table(path: PathName) -> AttributeTable:
    """Read a table that has an `id` or `image` column, and a column for each attribute.

    Parameters
    ----------
    path : str or os.PathLike
        A delimited text file, or a workbook. In a workbook, the first worksheet with such a header is read.

    Returns
    -------
    AttributeTable
        All values are text, as the file spells them.
    """
    source = Path(path)
    with add_path_to_errors(source, "is not a valid table"):
        is_workbook = source.suffix.lower() in SPREADSHEET_SUFFIXES
        for worksheet in read_worksheets(source) if is_workbook else [AnnotationFile(source)]:
            if rows := find_table(worksheet.text, _is_header):
                return _parse_rows(source, rows)
        raise ShapefinderError("has no header with an id or image column and at least one other column")


def _find_key_columns(titles: list[str]) -> tuple[int | None, int | None]:
    """Return the indices of the ID column and the image column."""
    keys = [normalize_column_name(title) for title in titles]
    id_column = next((keys.index(title) for title in _ID_TITLES if title in keys), None)
    return id_column, find_photo_column(["" if key in _ID_TITLES else key for key in keys])


def _is_header(titles: list[str]) -> bool:
    return _find_key_columns(titles) != (None, None) and sum(map(bool, titles)) > 1


def _parse_rows(source: Path, rows: list[Row]) -> AttributeTable:
    (header_line_number, header), *body = rows
    for title, count in Counter(filter(None, map(normalize_column_name, header))).items():
        if count > 1:
            raise ShapefinderError(f"line {header_line_number}: {count} columns are titled {title!r}")
    key_columns = _find_key_columns(header)
    titles = {
        index: " ".join(title.split())
        for index, title in enumerate(header)
        if title and index not in key_columns
    }
    if not titles or not body:
        raise ShapefinderError("has no rows" if titles else "has no column besides its id and image columns")
    parsed_rows = []
    for row in body:
        cells = fit_row_to_header(row, header)
        specimen_id, image = ("" if index is None else cells[index] for index in key_columns)
        values = {
            title: " ".join(cells[index].split())
            for index, title in titles.items()
            if cells[index] not in _MISSING_VALUES
        }
        parsed_rows.append(AttributeRow(row[0], specimen_id, image, values))
    return AttributeTable(source, tuple(titles.values()), tuple(parsed_rows))
