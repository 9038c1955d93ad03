"""Reading and writing of delimited tables, in the dialects of spreadsheet programs."""

import csv
import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain, islice
from typing import Any

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.text import format_number

Row = tuple[int, list[str]]
"""A line number and the cells of that line."""
HeaderPredicate = Callable[[list[str]], bool]

IMAGE_COLUMNS = (
    *("image", "image_name", "image_file", "image_path", "file", "file_name", "filename", "photo"),
    *("picture", "img", "path", "label"),
)
ID_COLUMNS = (
    *("id", "name", "specimen", "specimen_id", "specimenid", "specimen_name", "sample", "sample_id"),
    *("individual", "individual_id", "ind"),
)

_SEPARATORS = ",;\t| "
_DECIMAL_NUMBER = re.compile(r"[+-]?(\d*)([.,])(\d+)")
_SUMMARY_LABELS = ("total", "totals", "sum", "mean", "average")
_UNIT = re.compile(r"(?i)\W*(px|pixels?|[ncmuµ]?m|units?)?(/\w+)?\W*")
_MAX_ROWS_BEFORE_HEADER = 30
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def find_table(text: str, is_header: HeaderPredicate) -> list[Row] | None:
    """Find a table by its header, trying each separator.

    Parameters
    ----------
    text : str
        The content of a file.
    is_header : callable
        Tests whether a row's cells are the header.

    Returns
    -------
    list of Row, or None
        The header and the data rows, without repeated headers or a row of units. None without a header.
    """
    match = _find_header(text, is_header)
    if match is None:
        return None
    separator, header, rows = match
    body = [row for row in rows if row[1] != header[1]]
    if body and all(_UNIT.fullmatch(cell) for cell in body[0][1] if cell):
        del body[0]
    check_thousands(body, separator)
    return [header, *body]


def has_table(text: str, is_header: HeaderPredicate) -> bool:
    """Return whether `find_table` would find a header, without parsing the data rows."""
    return _find_header(text, is_header) is not None


def _find_header(text: str, is_header: HeaderPredicate) -> tuple[str, Row, Iterator[Row]] | None:
    """Return the separator, the header and an iterator over the rows below it."""
    for separator in _SEPARATORS:
        rows = read_table_rows(text, separator)
        try:
            header = next((row for row in islice(rows, _MAX_ROWS_BEFORE_HEADER) if is_header(row[1])), None)
        except ShapefinderError:
            continue
        if header:
            return separator, header, rows
    return None


def check_thousands(rows: Sequence[Row], separator: str) -> None:
    """Reject 1,234 or 1.234 if the other cells suggest that its separator is not the decimal one."""
    decimal_separators: set[str] = set()
    ambiguous_locations: dict[str, str] = {}
    for line_number, cells in rows:
        for match in filter(None, map(_DECIMAL_NUMBER.fullmatch, cells)):
            integer, symbol, fraction = match.groups()
            if len(fraction) == 3 and 0 < len(integer) <= 3 and integer[0] != "0":
                ambiguous_locations.setdefault(symbol, f"line {line_number}: {match[0]}")
            else:
                decimal_separators.add(symbol)
    for symbol, location in ambiguous_locations.items():
        if symbol not in decimal_separators and (
            decimal_separators or len(ambiguous_locations) > 1 or symbol == separator
        ):
            raise ShapefinderError(f"{location} may have a thousands separator: save the numbers without one")


def read_table_rows(text: str, separator: str) -> Iterator[Row]:
    """Yield the rows of `text` with stripped cells, skipping empty rows and rows of totals or means."""
    reader = csv.reader(StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [_unescape_formula(cell.strip().lstrip("\ufeff")) for cell in cells]
            if any(cells) and next(filter(None, cells)).lower().rstrip(":") not in _SUMMARY_LABELS:
                yield reader.line_num, cells
    except csv.Error as error:
        raise ShapefinderError(f"line {reader.line_num}: {error}") from None


def normalize_column_name(title: str) -> str:
    """Return a key that is equal for 'File name', 'file_name' and 'File.Name'."""
    return re.sub(r"[\s._-]+", "_", title.strip().lower())


def find_column(keys: Sequence[str], candidates: Iterable[str]) -> int | None:
    """Return the index in `keys` of the first of `candidates` that is present."""
    return next((keys.index(key) for key in candidates if key in keys), None)


def find_photo_column(keys: Sequence[str]) -> int | None:
    """Return the index of the column that most likely names the photo, given normalised column names."""
    return find_column(keys, (*IMAGE_COLUMNS, *ID_COLUMNS))


def fit_row_to_header(row: Row, header: Sequence[str]) -> list[str]:
    """Return the row's cells up to the last titled column. Raise if it has too few or too many."""
    line_number, cells = row
    column_count = max(index for index, title in enumerate(header) if title) + 1
    if len(cells) < column_count or any(cells[len(header) :]):
        raise ShapefinderError(
            f"line {line_number}: has {len(cells)} cells, but the header has {column_count}"
        )
    return cells[:column_count]


def encode_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Encode a CSV file. None and NaN become empty cells, and text that looks like a formula is escaped."""
    content = b"".join(iterate_table_bytes(header, rows, has_bom=False))
    return content if content.isascii() else BOM_UTF8 + content


def iterate_table_bytes(
    header: Sequence[str], rows: Iterable[Sequence[Any]], has_bom: bool
) -> Iterator[bytes]:
    """Encode a CSV file as `encode_table` does, a row at a time.

    Excel needs a byte order mark (`has_bom`) to show accents. In ASCII text it would only trouble older R.
    """
    if has_bom:
        yield BOM_UTF8
    buffer = StringIO()
    writer = csv.writer(buffer)
    for row in chain([header], rows):
        writer.writerow(map(_format_cell, row))
        yield buffer.getvalue().encode(errors="replace")
        buffer.seek(0)
        buffer.truncate()


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" '").startswith(_FORMULA_PREFIXES) else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return "" if value is None or math.isnan(value) else format_number(float(value))


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.lstrip(" '").startswith(_FORMULA_PREFIXES) else cell
