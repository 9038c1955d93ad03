"""napari's slider for a clip that is read from files, and the Tracks layer of any clip."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Tracks
from napari.utils import Colormap

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.overlay import TRACK_COLOURS
from shapefinder.io.images.clips import ClipArray
from shapefinder.plugin.layers.frame import LayerFrame, get_layer
from shapefinder.plugin.layers.managed import ManagedImageLayer, ManagedLayer
from shapefinder.plugin.session.navigation import Navigation
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import LatestRequest
from shapefinder.project.clips import ClipLocation, ProjectClip

_MAX_LOADED_BYTES = 2**30
"""The most that one index into a clip's layer may decode. napari's 3D view would ask for all frames."""
_MAX_TRACK_VERTICES, _MIN_WINDOW_FRAMES = 15_000, 100
"""The Tracks layer of a longer clip holds only the frames around the current one, as it is slow to build."""
_TAIL_FRAMES = 50
_MAX_TRACK_AXES = 2
"""napari's Tracks layer has at most time and depth before the image's axes."""
_COLOUR_FEATURE = "colour"
_TRANSFORM_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "units")


class _DisplayedClip:
    """A lazy (frames, rows, columns[, 3]) array that gives the last loaded `pixels` at the slider's index.

    napari slices in the GUI thread, where a seek in a video would stall the window. So the displayed frame
    is loaded in the background, and only a script that asks for another one decodes it.
    """

    def __init__(
        self, frames: Sequence[FrameSource], pixels: Array, get_slider_index: Callable[[], int]
    ) -> None:
        self.pixels = pixels
        self.shape, self.dtype = (len(frames), *pixels.shape), pixels.dtype
        self.ndim, self.size = len(self.shape), prod(self.shape)
        self._array, self._get_slider_index = ClipArray(frames), get_slider_index

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        selection, *window = key if isinstance(key, tuple) else (key,)
        if isinstance(selection, int | np.integer) and selection == self._get_slider_index():
            pixels: Array = self.pixels[tuple(window)]
            return pixels
        frame_count = np.size(np.arange(len(self))[selection])
        if frame_count > 1 and frame_count * self.pixels.nbytes > _MAX_LOADED_BYTES:
            raise ShapefinderError(f"{frame_count} frames are too many to load at once; use the 2D view")
        return self._array[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


class FrameImageLayer(ManagedImageLayer):
    """The layer of the current file frame. For a clip it spans time, and its slider chooses the frame.

    Attributes
    ----------
    clip : ProjectClip or None
        The clip that the layer spans.
    """

    def __init__(self, viewer: Viewer, navigation: Navigation) -> None:
        super().__init__(viewer, "photo")
        self.clip: ProjectClip | None = None
        self._navigation = navigation
        self._is_updating = False
        viewer.dims.events.point.connect(self._on_slider_moved)

    def show_frame(self, levels: list[Any]) -> None:
        """Display the current frame, whose resolution `levels` are those of `show_pyramid`."""
        location, pixels = self._navigation.timeline, levels[0]
        if location is None or len(levels) > 1:
            self.show_pyramid(levels)
        elif self._spans(location) and (self._layer.data.shape[1:], self._layer.data.dtype) == (
            pixels.shape,
            pixels.dtype,
        ):
            self._layer.data.pixels = pixels
            self._layer.refresh(extent=False, thumbnail=False)
        else:
            self._create_clip_layer(location.project_clip, pixels)
        self.clip = location and location.project_clip
        self.move_slider()

    def move_slider(self) -> None:
        """Move the slider to the current frame, if the layer spans its clip."""
        location, dims = self._navigation.timeline, self._viewer.dims
        if location and self._spans(location) and self._get_slider_index() != location.frame_index:
            dims.set_point(dims.ndim - 3, self._layer.data_to_world((location.frame_index, 0, 0))[0])

    def _spans(self, location: ClipLocation) -> bool:
        return self.layer is not None and self._layer.ndim == 3 and self.clip is location.project_clip

    def _create_clip_layer(self, clip: ProjectClip, pixels: Array) -> None:
        low, high = (0, 255) if pixels.dtype == np.uint8 else (np.nanmin(pixels), np.nanmax(pixels))
        self._is_updating = True
        try:
            layer = Image(
                _DisplayedClip(clip.clip.frames, pixels, self._get_slider_index),
                name=clip.clip.name,
                rgb=pixels.ndim == 3,
                multiscale=False,
                contrast_limits=(float(low), float(high if high > low else low + 1)),
                projection_mode="none",
                axis_labels=("frame", "y", "x"),
            )
            self._add_unselected(layer)
        finally:
            self._is_updating = False

    def _get_slider_index(self) -> int:
        layer = self._layer
        if layer is None or layer.ndim != 3 or self._viewer.dims.ndim < 3:
            return 0
        return int(np.clip(round(layer.world_to_data(self._viewer.dims.point)[0]), 0, len(layer.data) - 1))

    def _on_slider_moved(self) -> None:
        navigation, location = self._navigation, self._navigation.timeline
        if self._is_updating or location is None or not self._spans(location):
            return
        if (index := self._get_slider_index()) != location.frame_index:
            navigation.open_frame(navigation.get_frame(location.project_clip.clip.frames[index].key))


class TracksLayer(ManagedLayer):
    """The paths of the current clip's animals. The layer exists only while that clip has tracks."""

    def __init__(self, viewer: Viewer, session: Session) -> None:
        super().__init__(viewer, "tracks")
        self._navigation = session.navigation
        self._content_key: object = None
        self._source: object = None
        self._request = LatestRequest()
        self._request.succeeded.connect(self._show_vertices)
        self._request.failed.connect(session.status.show_error)

    @property
    def is_loading(self) -> bool:
        """Whether the layer is waiting for its data."""
        return self._request.is_pending

    def request_tracks(self) -> None:
        """Read the tracks around the current frame in the background, if they are not displayed yet."""
        location, frame = self._navigation.timeline, self._navigation.frame
        axis_count = len(frame.index) if isinstance(frame, LayerFrame) else 1
        if location is None or not location.project_clip.is_tracked or not 0 < axis_count <= _MAX_TRACK_AXES:
            self.remove()
            return
        clip, window = location.project_clip, select_window(location, _MAX_TRACK_VERTICES)
        if self._source != (source := (clip, get_layer(frame))):
            self.remove()
        key = clip.state, window, repr(get_clip_transform(frame))
        if key != self._content_key or not (self.layer is not None or self.is_loading):
            self._source, self._content_key = source, key
            self._request.submit(partial(_read_vertices, clip, window, isinstance(frame, LayerFrame)))

    def remove(self) -> None:
        self._request.cancel()
        self._content_key = self._source = None
        super().remove()

    def _show_vertices(self, vertices: Array) -> None:
        if not len(vertices):  # napari cannot hold an empty Tracks layer.
            vertices = np.zeros((1, vertices.shape[1]))
        features = {_COLOUR_FEATURE: ((vertices[:, 0] - 1) % len(TRACK_COLOURS) + 0.5) / len(TRACK_COLOURS)}
        transform = get_clip_transform(self._navigation.frame)
        if (layer := self.layer) is not None:
            # Setting the data drops the features, and napari warns if it colours by a missing one.
            layer.color_by = "track_id"
            layer.data, layer.features, layer.color_by = vertices, features, _COLOUR_FEATURE
            for name, value in transform.items():
                setattr(layer, name, value)
            return
        layer = Tracks(
            vertices,
            name=self._name,
            features=features,
            color_by=_COLOUR_FEATURE,
            colormaps_dict={_COLOUR_FEATURE: Colormap(list(TRACK_COLOURS), interpolation="zero")},
            tail_length=_TAIL_FRAMES,
            blending="translucent",
            **transform,
        )
        self._add_unselected(layer)


def select_window(location: ClipLocation, max_position_count: int) -> range:
    """Return frames around `location` that hold about `max_position_count` detections at most.

    The window stays the same while the frame moves within its middle third.
    """
    state, frame_count = location.project_clip.state, len(location.project_clip.clip.frames)
    positions_per_frame = max(state.position_count / max(state.searched_count, 1), 1)
    length = max(int(max_position_count / round(positions_per_frame)), _MIN_WINDOW_FRAMES)
    if length >= frame_count:
        return range(frame_count)
    step = length // 3
    middle = location.frame_index // step * step
    return range(max(middle - step, 0), min(middle + 2 * step, frame_count))


def get_clip_transform(frame: FrameSource | None) -> dict[str, Any]:
    """Return the attributes that align a layer that spans time with the image of `frame`."""
    layer = get_layer(frame)
    if layer is None:
        return {}
    attributes = {name: getattr(layer, name) for name in _TRANSFORM_ATTRIBUTES}
    return {**attributes, "affine": layer.affine.affine_matrix}


def get_slider_position(clip: ProjectClip, index: int, is_layer: bool) -> tuple[int, ...]:
    """Return the leading coordinates of the clip's frame `index`, in its user's layer if `is_layer`."""
    frame = clip.clip.frames[index]
    return frame.index if is_layer and isinstance(frame, LayerFrame) else (index,)


def _read_vertices(clip: ProjectClip, window: range, is_layer: bool) -> Array:
    """Return (n, 4) rows of track, frame, row and column, or (n, 5) for a layer with depth."""
    numbering = clip.state.numbering
    with clip.open_database() as database:
        positions = database.list_positions(window)
    rows = [
        (number, *get_slider_position(clip, position.frame, is_layer), position.row, position.column)
        for position in positions
        if (number := numbering.get_number(position.track, position.frame)) is not None
    ]
    return np.array(rows, float).reshape(len(rows), 3 + len(get_slider_position(clip, 0, is_layer)))
