"""Zarr arrays and OME-Zarr images, collections and plates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.images.readers.series import RGBA_SAMPLE_COUNT, ColourMode, ImageSeries
from shapefinder.io.images.readers.time_units import compute_regular_times
from shapefinder.io.limits import MAX_PIXELS, check_limit

_IMPLICIT_AXIS_NAMES = "tczyx"
"""The axes before OME-Zarr 0.3, which the metadata do not list."""
_AXIS_LETTERS = {"x": "X", "y": "Y", "z": "Z", "t": "T", "time": "T", "c": "C", "channel": "C"}
_OTHER_AXIS_LETTER = "Q"


def open_zarr(path: Path) -> Sequence[ImageSeries]:
    """Return a series for each image in the store, at its full resolution."""
    import zarr

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return [_describe_array(node, _guess_axes(node.shape))]
    if "multiscales" in _get_attributes(node):
        return [_describe_image(node)]
    return _open_collection(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _open_collection(path: Path, version: int) -> tuple[ImageSeries, ...]:
    """Cached for each `version` of the directory, or every frame of a plate would open all its wells."""
    import zarr

    return tuple(map(_describe_image, _iterate_images(zarr.open_group(path, mode="r"))))


def _get_attributes(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _iterate_images(group: Any) -> Iterator[Any]:
    """Yield the image groups of a plate, a well or a bioformats2raw collection, in order."""
    attributes = _get_attributes(group)
    if "multiscales" in attributes:
        yield group
        return
    if "plate" in attributes:
        names = [well["path"] for well in attributes["plate"]["wells"]]
    elif "well" in attributes:
        names = [image["path"] for image in attributes["well"]["images"]]
    elif "bioformats2raw.layout" in attributes:
        names = sorted(filter(str.isdecimal, group.group_keys()), key=int)
    else:
        raise ShapefinderError("is a Zarr group that is not an OME-Zarr image: name an image inside it")
    for name in names:
        yield from _iterate_images(group[name])


def _describe_image(group: Any) -> ImageSeries:
    multiscale = _get_attributes(group)["multiscales"][0]
    array = group[multiscale["datasets"][0]["path"]]
    axes = [
        axis if isinstance(axis, dict) else {"name": axis}
        for axis in multiscale.get("axes", _IMPLICIT_AXIS_NAMES)
    ]
    if len(axes) != array.ndim or array.ndim < 2:
        return _describe_array(array, _guess_axes(array.shape))
    letters = "".join(map(_get_axis_letter, axes))
    if "Y" not in letters or "X" not in letters:
        # The specification puts the spatial axes last, whatever their names.
        letters = letters[:-2].replace("Y", _OTHER_AXIS_LETTER).replace("X", _OTHER_AXIS_LETTER) + "YX"
    transforms = [
        *multiscale["datasets"][0].get("coordinateTransformations", []),
        *multiscale.get("coordinateTransformations", []),
    ]
    x_index, y_index = letters.index("X"), letters.index("Y")
    scales = [transform["scale"] for transform in transforms if "scale" in transform]
    width, height = (float(prod(scale[index] for scale in scales)) for index in (x_index, y_index))
    x_unit, y_unit = (axes[index].get("unit") or "" for index in (x_index, y_index))
    series = _describe_array(
        array, letters, PixelSize.from_axes(width, x_unit, height, y_unit) if scales else None
    )
    if "T" not in letters or not scales:
        return series
    t_index = letters.index("T")
    interval, t_unit = prod(scale[t_index] for scale in scales), axes[t_index].get("unit")
    return replace(series, read_times=partial(compute_regular_times, interval, t_unit, array.shape[t_index]))


def _get_axis_letter(axis: dict[str, Any]) -> str:
    """An axis may have any name, so its type takes precedence."""
    letter_by_name = _AXIS_LETTERS.get(axis["name"].lower(), _OTHER_AXIS_LETTER)
    return _AXIS_LETTERS.get(axis.get("type", ""), letter_by_name)


def _guess_axes(shape: tuple[int, ...]) -> str:
    """Return the axes of an array without metadata: a last axis of length 3 or 4 is RGB or RGBA."""
    if len(shape) < 2:
        raise ShapefinderError(f"holds an array of shape {shape}; expected at least two axes")
    return ("YXS" if len(shape) > 2 and shape[-1] in (3, RGBA_SAMPLE_COUNT) else "YX").rjust(len(shape), "T")


def _describe_array(array: Any, axes: str, pixel_size: PixelSize | None = None) -> ImageSeries:
    check_limit(prod(array.chunks), RGBA_SAMPLE_COUNT * MAX_PIXELS, "values in one chunk")
    has_alpha = axes[-1] == "S" and array.shape[-1] == RGBA_SAMPLE_COUNT
    return ImageSeries(
        axes,
        array.shape,
        lambda key: np.asarray(array[key]),
        ColourMode.ALPHA if has_alpha else ColourMode.PLAIN,
        supports_windows=True,
        pixel_size=pixel_size,
    )
