"""Scales that a user supplies: typed, in a table, or in an annotation file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import Scale, resolve_scale
from shapefinder.core.data.units import PIXEL_UNITS, normalize_unit
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list
from shapefinder.io.discovery import TIFF_SUFFIXES, VIDEO_SUFFIXES
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.annotation_file import SPREADSHEET_SUFFIXES, read_worksheets
from shapefinder.io.formats.exchange import validate_scale
from shapefinder.io.formats.registry import parse_annotation_files
from shapefinder.io.images.frames import FileFrame, get_frame_source
from shapefinder.io.images.pixel_size import CalibratedSource
from shapefinder.io.scales.matching import ScaleEntry, ScaleTable
from shapefinder.io.scales.table import has_scale_table, parse_scale_table
from shapefinder.io.scales.units import parse_scale_unit, tokenize
from shapefinder.io.text import read_text

__all__ = ["ScaleTable", "apply_scales", "describe_non_square_pixels", "parse_scale", "read_scales"]

_TYPED_SCALE = re.compile(r"\s*(\d*[.,]?\d+(?:[eE][+-]?\d+)?)\s*([^\W\d]*)(?:\s*/\s*(?:px|pixel))?\s*")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def parse_scale(text: str) -> Scale:
    """Parse the length of a pixel as a user types it: '0.031', '0.031 mm', '0,65um' or '600dpi'."""
    match = _TYPED_SCALE.fullmatch(text)
    value = validate_scale(match[1].replace(",", ".")) if match else None
    if match is None or value is None or match[2].lower() in PIXEL_UNITS:
        raise ShapefinderError(f"the scale {text!r} is not the length of a pixel, such as 0.031mm")
    unit = parse_scale_unit(tokenize(match[2]))
    return unit.to_scale(value) if unit else Scale(value, normalize_unit(match[2]))


def read_scales(path: PathName, unit: str = "") -> ScaleTable:
    """Read a scale for each photo.

    Parameters
    ----------
    path : str or path-like
        A table or spreadsheet with columns for the photo and the scale, or annotations that have scales.
    unit : str
        The unit of those scales for which the file names none.

    Returns
    -------
    ScaleTable
    """
    source = Path(path)
    entries = _read_entries(source)
    if not entries:
        raise FileError(f"{source}: holds no scale")
    return ScaleTable(
        source,
        [
            replace(entry, scale=Scale(entry.scale.size, normalize_unit(entry.scale.unit or unit)))
            for entry in entries
        ],
    )


def apply_scales(dataset: Dataset, scales: Scale | ScaleTable) -> tuple[Dataset, list[str]]:
    """Give the specimens of a data set the scales of this run.

    Parameters
    ----------
    dataset : Dataset
    scales : Scale or ScaleTable
        One scale for all photos, or one for each. A specimen whose photo gets none keeps its own.

    Returns
    -------
    dataset : Dataset
        With `scale_source` set. Specimens on non-square pixels have no scale.
    notes : list of str
        Lines that name the photos for which `scales` has no scale, or to which it cannot apply.
    """
    options: Sequence[Scale | None]
    if isinstance(scales, Scale):
        options = [scales] * len(dataset.photos)
    else:
        options = scales.match_photos([(photo.path, photo.frame) for photo in dataset.photos])
    photos: list[Photo] = []
    unmatched_names, notes = [], []
    for photo, option in zip(dataset.photos, options, strict=True):
        warning = describe_non_square_pixels(get_frame_source(photo)) if photo.specimens else ""
        if warning:
            notes.append(f"{photo.path.name}: {warning}.")
        elif option is None and photo.specimens:
            unmatched_names.append(photo.path.name)
        specimens = tuple(
            specimen.with_scale(
                None if warning else resolve_scale(option=option, specimen=specimen.get_scale())
            )
            for specimen in photo.specimens
        )
        photos.append(replace(photo, specimens=specimens))
    if unmatched_names:
        notes.append(f"No scale was given for {format_truncated_list(list(dict.fromkeys(unmatched_names)))}.")
    return replace(dataset, photos=tuple(photos)), list(dict.fromkeys(notes))


def describe_non_square_pixels(source: FrameSource) -> str:
    """Return why no single scale fits `source`; empty if its pixels are square or of unknown size."""
    if not isinstance(source, CalibratedSource):
        return ""
    # Only TIFF, Zarr and videos state a pixel size, so the headers of other files need not be read.
    if isinstance(source, FileFrame) and not (
        source.path.suffix.lower() in (*TIFF_SUFFIXES, *VIDEO_SUFFIXES) or source.path.is_dir()
    ):
        return ""
    try:
        pixel_size = source.read_pixel_size()
    except FileError:
        return ""
    return "" if pixel_size is None or pixel_size.is_square else pixel_size.warning


def _read_entries(source: Path) -> list[ScaleEntry]:
    """Read a table, the worksheets that hold one, or else the scales of annotations."""
    suffix = source.suffix.lower()
    if suffix in _TABLE_SUFFIXES:
        with add_path_to_errors(source):
            return parse_scale_table(read_text(source))
    if suffix in SPREADSHEET_SUFFIXES:
        with add_path_to_errors(source, "is a damaged spreadsheet"):
            texts = [worksheet.text for worksheet in read_worksheets(source)]
            return [entry for text in filter(has_scale_table, texts) for entry in parse_scale_table(text)]
    return [
        ScaleEntry(photo.path, Scale(specimen.scale, specimen.unit), photo.frame)
        for annotations in parse_annotation_files(source).values()
        for photo in annotations.photos
        for specimen in photo.specimens
        if specimen.scale is not None
    ]
