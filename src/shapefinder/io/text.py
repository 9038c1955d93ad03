"""Decoding of text files, and parsing and formatting of their numbers."""

import math
import re
from pathlib import Path

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.limits import MAX_ANNOTATION_BYTES, MAX_COORDINATE, check_limit

COORDINATE_DECIMALS = 9
"""Keeps every digit that a digitiser writes, and removes the rounding error of moving the origin."""
MAX_QUOTED_LENGTH = 40
"""The number of characters of a file's content that an error message quotes."""

_NUMBER_DIGITS = 12
# A thousands separator is unambiguous if it differs from the decimal separator that follows it.
_GROUPED_NUMBER = re.compile(
    r"[+-]?\d{1,3}(?P<separator>[,.'\s])\d{3}(?:(?P=separator)\d{3})*(?!(?P=separator))[.,]\d+"
)
_MISSING_VALUES = {"", "na", "nan", "n/a", "#n/a", "null", "none", "?", ".", "-"}


def read_bytes(path: Path) -> bytes:
    """Return the content of an annotation file. Raise if it is empty or exceeds the size limit."""
    check_limit(path.stat().st_size, MAX_ANNOTATION_BYTES, "bytes")
    content = path.read_bytes()
    if not content or content.isspace():
        raise ShapefinderError("is empty")
    return content


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16 with a byte order mark, or Windows-1252."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(read_bytes(path), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise ShapefinderError("is not a text file")
    return text


def split_lines(text: str) -> list[str]:
    """Split at CR, LF and CRLF only; `str.splitlines` also splits at characters that names may hold."""
    return re.split(r"\r\n|\r|\n", text)


def parse_number(token: str, line_number: int) -> float:
    """Parse a number that has a decimal point or comma.

    Parameters
    ----------
    token : str
        The text of one value.
    line_number : int
        The line that an error message names.

    Returns
    -------
    float
        NaN for an empty token or a common missing-value marker, such as NA.
    """
    text = token.replace("\N{MINUS SIGN}", "-")
    if match := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(match["separator"], "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        if token.strip().lower() in _MISSING_VALUES:
            return math.nan
        raise ShapefinderError(f"line {line_number}: {token[:MAX_QUOTED_LENGTH]!r} is not a number") from None
    if abs(value) > MAX_COORDINATE:
        raise ShapefinderError(f"line {line_number}: {token[:MAX_QUOTED_LENGTH]} is too large")
    return value


def is_number(token: str) -> bool:
    """Return whether `token` is a decimal number, as opposed to text or a missing-value marker."""
    return bool(re.fullmatch(r"[+\-\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", token))


def is_missing_value(token: str) -> bool:
    """Return whether `token` is empty or a missing-value marker."""
    return token.strip().lower() in _MISSING_VALUES


def format_number(value: float) -> str:
    """Return the shortest decimal without an exponent, which every statistics program reads; NA for NaN."""
    if math.isnan(value):
        return "NA"
    return np.format_float_positional(value + 0.0, precision=_NUMBER_DIGITS, fractional=False, trim="-")


def round_coordinates(values: Array) -> Array:
    """Round coordinates for writing, without negative zeros."""
    return np.round(values, COORDINATE_DECIMALS) + 0.0
