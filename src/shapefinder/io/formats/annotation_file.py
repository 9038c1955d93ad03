"""An input file whose content is decoded once, for format detection and for its reader."""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.limits import MAX_ANNOTATION_BYTES, check_archive, check_limit
from shapefinder.io.tables import HeaderPredicate, Row, find_table
from shapefinder.io.text import format_number, read_text

SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods")


@dataclass(frozen=True, eq=False)
class AnnotationFile:
    """A file, or one worksheet of a spreadsheet file.

    Attributes
    ----------
    path : Path
        The file.
    worksheet_name : str
        The worksheet's name; empty for other files.
    worksheet_text : str or None
        The worksheet's cells as tab-separated text.
    """

    path: Path
    worksheet_name: str = ""
    worksheet_text: str | None = None

    @cached_property
    def text(self) -> str:
        """The decoded content."""
        return read_text(self.path) if self.worksheet_text is None else self.worksheet_text

    def parse_json(self) -> Any:
        """Return the content as a JSON document."""
        try:
            return json.loads(self.text)
        except json.JSONDecodeError as error:
            raise ShapefinderError(
                f"line {error.lineno}: is damaged or truncated JSON ({error.msg})"
            ) from None

    def parse_xml(self) -> ElementTree.Element:
        """Return the root element of the content as an XML document."""
        if "<!ENTITY" in self.text:
            raise ShapefinderError("defines XML entities, which annotation programs do not write")
        try:
            return ElementTree.fromstring(self.text.lstrip())
        except ElementTree.ParseError as error:
            raise ShapefinderError(f"line {error.position[0]}: is damaged or truncated XML") from None

    def parse_table(self, is_header: HeaderPredicate) -> list[Row]:
        """Return the header for which `is_header` is true, and the rows below it."""
        rows = find_table(self.text, is_header)
        if rows is None:
            raise ShapefinderError(
                "has no header with coordinate columns, such as image,x1,y1,x2,y2 or image,x,y"
            )
        return rows


def read_worksheets(path: Path) -> list[AnnotationFile]:
    """Return each worksheet of an Excel or OpenDocument file."""
    from python_calamine import CalamineWorkbook

    check_limit(path.stat().st_size, MAX_ANNOTATION_BYTES, "bytes")
    if is_zipfile(path):
        with ZipFile(path) as archive:
            check_archive(archive)
    worksheets = []
    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            buffer = StringIO()
            csv.writer(buffer, delimiter="\t").writerows(
                [_format_float_cell(cell) if isinstance(cell, float) else cell for cell in row]
                for row in workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
            )
            worksheets.append(AnnotationFile(path, name, buffer.getvalue()))
    return worksheets


def _format_float_cell(value: float) -> str:
    """A spreadsheet stores integers as floats. They keep every digit, since they may be IDs."""
    return str(int(value)) if value.is_integer() else format_number(value)
