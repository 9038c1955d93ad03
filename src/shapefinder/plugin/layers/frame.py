"""The 2D slices of a user's Image layer as frame sources."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from napari.layers import Image, Layer

from shapefinder.core.data.clip import Clip
from shapefinder.core.data.frame_source import FrameSource, Sliceable
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.units import normalize_unit
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.clips import group_clips
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.images.lazy_arrays import NormalizedArray
from shapefinder.io.images.pixel_size import PixelSize
from shapefinder.io.images.reading import count_frames, read_image_shape, read_orientation_transform
from shapefinder.project.frames import LAYER_PREFIX
from shapefinder.project.store import Project

_DIGEST_RADIUS = 512
"""Half the side of the central square that `compute_content_name` hashes, in pixels."""
_DIGEST_LENGTH = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class LayerFrame(FrameSource):
    """One 2D slice of an Image layer. `path` is set only if the layer holds that whole file.

    Stored points always refer to the upright image, as on the command line.

    Attributes
    ----------
    layer : Image
        The user's layer. Its last two axes are the frame's rows and columns.
    index : tuple of int
        The position on the layer's leading axes.
    upright_to_data : (3, 3) ndarray or None
        The affine matrix from the upright image to the layer's data, if the layer's reader did not apply
        the file's EXIF orientation.
    """

    layer: Image
    index: tuple[int, ...] = ()
    upright_to_data: Array | None = None

    @property
    def label(self) -> str:
        """The name of the file, or else of the layer, with the frame index if there is one."""
        name = self.layer.name if self.path is None else self.name
        return name if self.frame is None else f"{name} frame {self.frame}"

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns) of the upright image."""
        if self.path is not None and self.upright_to_data is not None:
            return read_image_shape(self.path)
        return _get_frame_shape(self.layer)

    def open(self) -> Sliceable:
        """Return the upright (rows, columns) or (rows, columns, 3) pixels, which are read when sliced."""
        if self.path is not None and self.upright_to_data is not None:
            return FileFrame(path=self.path).open()
        return NormalizedArray(_get_slice(self.layer, self.index))

    def get_layer_array(self) -> Array | None:
        """Return the layer's own values for this frame, if they are in memory and upright."""
        data = _get_finest_level(self.layer)
        return data[self.index] if isinstance(data, np.ndarray) and self.upright_to_data is None else None

    def read_pixel_size(self) -> PixelSize | None:
        """Return the pixel size that the layer's scale and units state, or else the file's metadata."""
        row_unit, column_unit = self.layer.units[-2:]
        if not (row_unit.is_compatible_with("m") and column_unit.is_compatible_with("m")):
            return FileFrame(path=self.path, frame=self.frame).read_pixel_size() if self.path else None
        row_scale, column_scale = abs(self.layer.scale[-2:])
        height = (row_scale * row_unit).to(column_unit).magnitude
        return PixelSize(float(column_scale), float(height), normalize_unit(f"{column_unit:~}"))

    def read_scale(self) -> Scale | None:
        """Return `read_pixel_size` as a scale. Pixels that are not square have none."""
        pixel_size = self.read_pixel_size()
        return pixel_size.to_scale() if pixel_size else None


def get_layer(frame: FrameSource | None) -> Image | None:
    """Return the layer that `frame` is a slice of, or None if it is not a `LayerFrame`."""
    return frame.layer if isinstance(frame, LayerFrame) else None


def list_layer_frames(project: Project, layer: Image) -> list[LayerFrame]:
    """Return a frame for each position of the sliders of `layer`, in row-major order.

    Parameters
    ----------
    project : Project
        The project whose root the frames' names are relative to.
    layer : Image
        A user's layer.
    """
    indices = list(np.ndindex(_get_finest_level(layer).shape[: layer.ndim - 2]))
    path, upright_to_data = get_source_path(layer), None
    try:
        if path is not None and layer.ndim == 2 and layer.source.reader_plugin == "napari":
            matrix = np.linalg.inv(read_orientation_transform(path))
            upright_to_data = None if np.array_equal(matrix, np.eye(3)) else matrix
        if path is not None and upright_to_data is None and not _is_whole_file(layer, path, len(indices)):
            path = None
    except ShapefinderError:
        path = None  # Only the layer's reader supports the file's format.
    name = compute_content_name(layer) if path is None else project.get_photo_name(path)
    return [
        LayerFrame(
            name=name,
            frame=frame if len(indices) > 1 else None,
            path=path,
            layer=layer,
            index=index,
            upright_to_data=upright_to_data,
        )
        for frame, index in enumerate(indices)
    ]


def list_layer_clips(frames: Sequence[LayerFrame]) -> list[Clip]:
    """Return the clips among all `frames` of a layer.

    A layer that holds a whole file has the file's clips. Any other is a clip if it has one slider, unless
    that is labelled z or has a unit of length. A unit of time gives the frames their times.
    """
    first, layer = frames[0], frames[0].layer
    if first.frame is None:
        return []
    if first.path is not None:
        file_frames = [FileFrame(name=frame.name, frame=frame.frame, path=first.path) for frame in frames]
        return [
            replace(clip, frames=[frames[frame.frame or 0] for frame in clip.frames])
            for clip in group_clips(file_frames).clips
        ]
    unit = layer.units[0]
    if layer.ndim != 3 or unit.is_compatible_with("m") or layer.axis_labels[0].lower() == "z":
        return []
    interval = (abs(layer.scale[0]) * unit).to("s").magnitude if unit.is_compatible_with("s") else None
    return [Clip(layer.name, frames, None if interval is None else interval * np.arange(len(frames)))]


def get_source_path(layer: Layer) -> Path | None:
    """Return the local file or directory that `layer` was read from, if it still exists."""
    path = layer.source.path
    return Path(path) if path and Path(path).exists() else None


def compute_content_name(layer: Image) -> str:
    """Return a name that depends on the pixels of `layer`, and not on the layer's name.

    Only the centres of the first and last frames are hashed, so little of a lazy array is read.
    """
    shape = tuple(_get_finest_level(layer).shape)
    digest = hashlib.sha256(repr(shape).encode())
    leading_shape = shape[: layer.ndim - 2]
    centre = tuple(
        slice(max(size // 2 - _DIGEST_RADIUS, 0), size // 2 + _DIGEST_RADIUS)
        for size in _get_frame_shape(layer)
    )
    for index in sorted({(0,) * len(leading_shape), tuple(size - 1 for size in leading_shape)}):
        digest.update(np.asarray(_get_slice(layer, index)[centre]).tobytes())
    return LAYER_PREFIX + digest.hexdigest()[:_DIGEST_LENGTH]


def _get_finest_level(layer: Image) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _get_frame_shape(layer: Image) -> tuple[int, int]:
    rows, columns = _get_finest_level(layer).shape[layer.ndim - 2 : layer.ndim]
    return rows, columns


def _get_slice(layer: Image, index: tuple[int, ...]) -> Any:
    data = _get_finest_level(layer)
    if not isinstance(data, np.ndarray | dask.array.Array):
        data = dask.array.from_array(data, chunks=getattr(data, "chunks", None) or "auto", name=False)
    return data[index]


def _is_whole_file(layer: Image, path: Path, frame_count: int) -> bool:
    """Return False for a crop of `path`, or for several files stacked under the name of the first."""
    return read_image_shape(path) == _get_frame_shape(layer) and count_frames(path) == frame_count
