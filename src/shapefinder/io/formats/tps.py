"""Reading of TPS files, as tpsDig writes them: x from the left edge and y from the bottom edge, in pixels."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Photo
from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_from_xy, discard_if_all_missing, mark_missing_points
from shapefinder.io.formats.exchange import THREE_D_MESSAGE, ParsedAnnotations, validate_frame, validate_scale
from shapefinder.io.formats.metadata import apply_metadata
from shapefinder.io.limits import MAX_VERTICES
from shapefinder.io.path_resolution import parse_stored_path
from shapefinder.io.text import MAX_QUOTED_LENGTH, parse_number, split_lines

VARIABLES_PREFIX = "VARIABLES="
SERIAL_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
SERIAL_ATTRIBUTE = "tps_id"
MIRRORED_WARNING = "its points were mirrored for shape analysis"

_KEY_LINE = re.compile(r"([A-Za-z][A-Za-z0-9]*)\s*=(.*)")
_VALUE_KEYS = ("IMAGE", "ID", "SCALE")
_BLOCK_KEYS = ("CURVES", "OUTLINES")
# Fields that TPS has no key for end the comment, as a JSON object with sorted keys. Other programs skip it.
_METADATA_START = re.compile(
    r'(?:^| )(?=\{"(?:attributes|category|complete|derived|doubt|frame|mirrored|name|negatives|pixel_size'
    r'|review|scale_source|specimen_id|unit|unscaled)":)'
)

_NumberedLines = Iterator[tuple[int, str]]


@dataclass
class _Record:
    line_number: int
    landmarks: Array
    blocks: dict[str, list[Array]] = field(default_factory=lambda: {key: [] for key in _BLOCK_KEYS})
    values: dict[str, str] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    scale: float | None = None


def is_tps(file: AnnotationFile) -> bool:
    """Return whether `file` has TPS's extension or an LM= line."""
    return file.path.suffix.lower() == ".tps" or bool(re.search(r"(?im)(^|\r)[ \t]*LM3?[ \t]*=", file.text))


def read_tps(file: AnnotationFile) -> ParsedAnnotations:
    """Read one photo entry for each record, in the file's order."""
    records = _parse_records(file.text)
    mark_missing_points([record.landmarks for record in records if "negatives" not in record.metadata])
    serial_numbers = _find_serial_numbers(records)
    is_derived = any("derived" in record.metadata or "mirrored" in record.metadata for record in records)
    return ParsedAnnotations(
        [_build_photo(record, record.line_number in serial_numbers) for record in records],
        y_up=True,
        y_axis_basis="specification" if all(record.metadata for record in records) else "convention",
        is_derived=is_derived,
    )


def _parse_records(text: str) -> list[_Record]:
    stripped_lines = enumerate((line.strip(" \t\xa0\ufeff\x1a") for line in split_lines(text)), 1)
    lines = ((number, line) for number, line in stripped_lines if line and not line.startswith("#"))
    records: list[_Record] = []
    for line_number, line in lines:
        key, value = _split_key_line(line)
        if key == "LM3":
            raise ShapefinderError(f"line {line_number}: {THREE_D_MESSAGE}")
        if key == "LM":
            records.append(_Record(line_number, _parse_points(lines, line_number, key, value)))
        elif records:
            _parse_field(records[-1], lines, line_number, line)
        elif key in (*_VALUE_KEYS, *_BLOCK_KEYS, "POINTS"):
            raise ShapefinderError(f"line {line_number}: {key}= comes before the first LM=")
    if not records:
        raise ShapefinderError("is not a TPS file: it has no LM= line")
    return records


def _parse_field(record: _Record, lines: _NumberedLines, line_number: int, line: str) -> None:
    """Add the field that begins with `line` to `record`, consuming its further `lines`."""
    key, value = _split_key_line(line)
    if not key:
        raise ShapefinderError(
            f"line {line_number}: {line[:MAX_QUOTED_LENGTH]!r} is one row more than the record "
            f"at line {record.line_number} announces"
        )
    if key in record.blocks:
        for _ in range(_parse_count(line_number, key, value)):
            block_line_number, block_line = next(lines, (line_number, ""))
            block_key, count = _split_key_line(block_line)
            if block_key != "POINTS":
                raise ShapefinderError(
                    f"line {block_line_number}: a POINTS= block of {key}={value} is missing"
                )
            points = _parse_points(lines, block_line_number, block_key, count)
            record.blocks[key].append(drop_missing_points(points))
    elif key == "POINTS":
        raise ShapefinderError(f"line {line_number}: POINTS= is not announced by CURVES= or OUTLINES=")
    elif key == "COMMENT":
        comment, metadata = _split_comment(value, line_number)
        record.metadata |= metadata
        record.comments += [comment] if comment or not metadata else []
    elif key == "VARIABLES":
        record.comments.append(VARIABLES_PREFIX + value)
    elif key in _VALUE_KEYS and record.values.setdefault(key, value) != value:
        raise ShapefinderError(f"line {line_number}: a second {key}= in one record: is an LM= line missing?")
    elif key == "SCALE":
        record.scale = validate_scale(parse_number(value, line_number), f"line {line_number}: ")


def _split_comment(value: str, line_number: int) -> tuple[str, dict[str, Any]]:
    """Return the text of a comment and the metadata that end it."""
    matches = list(_METADATA_START.finditer(value))
    for match in matches:
        with suppress(json.JSONDecodeError):
            return value[: match.start()], json.loads(value[match.end() :])
    if matches:
        # Ignoring it would turn a prediction into a manual annotation.
        raise ShapefinderError(f"line {line_number}: the JSON object in COMMENT= is damaged or truncated")
    return value, {}


def _split_key_line(line: str) -> tuple[str, str]:
    match = _KEY_LINE.match(line)
    return (match[1].upper(), match[2].strip()) if match else ("", "")


def _parse_count(line_number: int, key: str, value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", value) or int(value) > MAX_VERTICES:
        raise ShapefinderError(
            f"line {line_number}: {key}={value[:MAX_QUOTED_LENGTH]} is not a count up to {MAX_VERTICES:,}"
        )
    return int(value)


def _parse_points(lines: _NumberedLines, key_line_number: int, key: str, value: str) -> Array:
    rows: list[list[float]] = []
    for _ in range(_parse_count(key_line_number, key, value)):
        line_number, line = next(lines, (key_line_number, "="))
        if "=" in line:
            raise ShapefinderError(
                f"line {key_line_number}: {key}={value} is followed by only {len(rows)} points"
            )
        rows.append(parse_point_line(line, line_number))
    return convert_from_xy(rows)


def split_point_line(line: str) -> list[str]:
    """Split a line of coordinates. A comma is a decimal one unless a space follows or nothing else splits."""
    tokens = re.split(r"\s*;\s*|,?\s+", line)
    return line.split(",") if len(tokens) == 1 and line.count(",") == 1 else tokens


def parse_point_line(line: str, line_number: int) -> list[float]:
    """Return the x and y on a line of two numbers."""
    values = [parse_number(token, line_number) for token in split_point_line(line)]
    if len(values) != 2:
        cause = THREE_D_MESSAGE if len(values) == 3 else f"{line[:MAX_QUOTED_LENGTH]!r} is not an x and a y"
        raise ShapefinderError(f"line {line_number}: {cause}")
    return values


def _find_serial_numbers(records: Sequence[_Record]) -> set[int]:
    """Return the line numbers of the records whose ID is a serial number that tpsDig or tpsUtil gave.

    Serial numbers start at 0 in every file, so they identify no specimen. Catalogue numbers, which do,
    are all larger than the record count.
    """
    numbers = {
        record.line_number: int(record.values["ID"])
        for record in records
        if record.values.get("IMAGE")
        and SERIAL_NUMBER.fullmatch(record.values.get("ID", ""))
        and "specimen_id" not in record.metadata
    }
    return set(numbers) if numbers and min(numbers.values()) < len(records) else set()


def _build_photo(record: _Record, has_serial_number: bool) -> Photo:
    metadata, label = record.metadata, record.values.get("ID", "")
    outlines = [points for points in record.blocks["OUTLINES"] if len(points)]
    specimen = Specimen(
        landmarks=discard_if_all_missing(record.landmarks),
        outline=outlines[0] if outlines else None,
        curves=(*record.blocks["CURVES"], *outlines[1:]),
        id="" if has_serial_number else label,
        name="" if has_serial_number else label,
        comment="\n".join(record.comments),
    )
    specimen = apply_metadata(specimen, metadata)
    # SCALE=1 may only be there for geomorph. Any other value has priority, since tpsDig may have set it.
    if record.scale is not None and not (record.scale == 1 and metadata.get("unscaled")):
        specimen = replace(specimen, scale=record.scale)
    if has_serial_number:
        specimen = replace(specimen, attributes={SERIAL_ATTRIBUTE: label, **specimen.attributes})
    return Photo(
        parse_stored_path(record.values.get("IMAGE") or label),
        UNKNOWN_SHAPE,
        (specimen,),
        validate_frame(metadata.get("frame")),
        complete=bool(metadata.get("complete", True)),
        warning=MIRRORED_WARNING if metadata.get("mirrored") else "",
    )
