"""Calibration and file sets in the metadata of ImageJ and OME-TIFF files."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.images.readers.time_units import compute_regular_times, convert_to_seconds

_OME_DEFAULT_UNIT = "um"
_UNICODE_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})")


def read_pixel_sizes(tiff: Any) -> list[PixelSize | None]:
    """Return the pixel size of each series of the open `tifffile.TiffFile`."""
    if not tiff.is_ome:
        return [_read_resolution_tags(series.keyframe, tiff.imagej_metadata or {}) for series in tiff.series]
    images = _get_children(_parse_ome_xml(tiff), "Image")
    sizes = [_read_physical_size(image.get("Pixels") or {}) for image in images]
    if len(sizes) == len(tiff.series):
        return sizes
    # tifffile omits the images whose files are absent, so the indices do not correspond.
    names = [str(image.get("Name")) for image in images]
    series_sizes = []
    for series in tiff.series:
        candidates = {size for name, size in zip(names, sizes, strict=True) if name == series.name} or {
            *sizes
        }
        series_sizes.append(candidates.pop() if len(candidates) == 1 else None)
    return series_sizes


def read_series_times(tiff: Any) -> list[Array | None]:
    """Return the seconds since the first time point for each series of the open `tifffile.TiffFile`."""
    counts = [dict(zip(series.axes, series.shape, strict=True)).get("T", 1) for series in tiff.series]
    if max(counts, default=1) == 1:
        return [None] * len(counts)
    if not tiff.is_ome:
        # ImageJ's `fps` is the speed of playback, and not that of the recording.
        metadata = tiff.imagej_metadata or {}
        interval, unit = metadata.get("finterval"), _unescape_unit(metadata.get("tunit", "s"))
        return [compute_regular_times(interval, unit, count) for count in counts]
    images = _get_children(_parse_ome_xml(tiff), "Image")
    if len(images) != len(counts):
        return [None] * len(counts)
    return [
        _read_ome_times(image.get("Pixels") or {}, count) for image, count in zip(images, counts, strict=True)
    ]


def list_companion_files(path: Path) -> set[Path]:
    """Return the other files of a multi-file OME-TIFF set, whose planes are read through `path`."""
    from tifffile import TiffFile

    with TiffFile(path) as tiff:
        if not tiff.is_ome:
            return set()
        root = _parse_ome_xml(tiff)
    references = (
        reference
        for image in _get_children(root, "Image")
        for planes in _get_children(image.get("Pixels") or {}, "TiffData")
        for reference in _get_children(planes, "UUID")
    )
    # A file is identified by its UUID, so a renamed file does not claim the one that has its old name.
    names = {
        str(item["FileName"])
        for item in references
        if "FileName" in item and item.get("value") != root.get("UUID")
    }
    return {path.parent / name for name in names} - {path}


def _parse_ome_xml(tiff: Any) -> dict[str, Any]:
    from tifffile import xml2dict

    root: dict[str, Any] = xml2dict(tiff.ome_metadata)["OME"] or {}
    return root


def _get_children(element: dict[str, Any], tag: str) -> list[dict[str, Any]]:
    """Return the child elements that have attributes. `xml2dict` makes a list only of repeated tags."""
    children = element.get(tag)
    return [
        child for child in (children if isinstance(children, list) else [children]) if isinstance(child, dict)
    ]


def _read_physical_size(pixels: dict[str, Any]) -> PixelSize | None:
    width, x_unit = pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", _OME_DEFAULT_UNIT)
    height, y_unit = width, x_unit
    if "PhysicalSizeY" in pixels:
        height, y_unit = pixels["PhysicalSizeY"], pixels.get("PhysicalSizeYUnit", _OME_DEFAULT_UNIT)
    if not isinstance(width, int | float) or not isinstance(height, int | float):
        return None
    return PixelSize.from_axes(float(width), str(x_unit), float(height), str(y_unit))


def _read_ome_times(pixels: dict[str, Any], time_count: int) -> Array | None:
    """The planes' measured times take precedence over the nominal interval."""
    plane_times = {
        plane.get("TheT"): convert_to_seconds(plane.get("DeltaT"), plane.get("DeltaTUnit", "s"))
        for plane in _get_children(pixels, "Plane")
        if not plane.get("TheZ") and not plane.get("TheC")
    }
    times = np.array([plane_times.get(index) for index in range(time_count)], float)
    if (np.diff(times) > 0).all():
        return np.asarray(times - times[0])
    return compute_regular_times(
        pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"), time_count
    )


def _read_resolution_tags(page: Any, imagej_metadata: dict[str, Any]) -> PixelSize | None:
    """Only ImageJ's unit makes the tags a calibration. Without it they give only the aspect ratio."""
    x_resolution, y_resolution = page.resolution
    if not x_resolution or not y_resolution:
        return None
    x_unit = _unescape_unit(imagej_metadata.get("unit", ""))
    y_unit = _unescape_unit(imagej_metadata.get("yunit", x_unit))
    return PixelSize.from_axes(1 / x_resolution, x_unit, 1 / y_resolution, y_unit)


def _unescape_unit(unit: object) -> str:
    """Decode the Java escapes in which ImageJ writes non-ASCII characters."""
    return _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), str(unit))
