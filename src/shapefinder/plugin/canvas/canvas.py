"""Synchronisation of the viewer's layers with the session's current frame and its specimens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer, Signal

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.geometry.boxes import Box, get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.canvas.annotation_layer import AnnotationLayer
from shapefinder.plugin.canvas.image_cache import ImageCache
from shapefinder.plugin.canvas.items import (
    Draft,
    build_box_items,
    build_draft_items,
    build_fragment_items,
    build_landmark_items,
    build_outline_items,
    build_ruler_items,
)
from shapefinder.plugin.canvas.label_colours import assign_label_colours
from shapefinder.plugin.canvas.timeline import FrameImageLayer, TracksLayer
from shapefinder.plugin.canvas.viewport import Viewport
from shapefinder.plugin.colours import MAGENTA
from shapefinder.plugin.layers.frame import LayerFrame, get_layer
from shapefinder.plugin.layers.managed import ManagedImageLayer
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import LatestRequest, create_debounce_timer

_RELOAD_INTERVAL_MILLISECONDS = 1000
_STAGGER_MILLISECONDS = 40
_ZOOM_DEBOUNCE_MILLISECONDS = 120
_SCREEN_PIXELS_PER_LABEL = 11
_IMAGE_FILL_FRACTION, _SPECIMEN_FILL_FRACTION = 0.95, 0.65
_OUTLINE_POINT_SIZE_FRACTION = 0.5


class Canvas(QObject):
    """Draws the session into managed layers, while at least one Shapefinder widget is visible.

    The overlays are never left visible without an image beneath them: once any layer has been removed,
    rendering a Points layer alone crashes Mesa's OpenGL driver.

    Parameters
    ----------
    viewer : Viewer
    session : Session
    reveal_frame : callable
        Makes a frame the visible one among the user's Image layers.

    Attributes
    ----------
    viewport : Viewport
    tracks : TracksLayer
    ruler, boxes, outlines, fragments, landmarks : AnnotationLayer
    edited : Signal(list of ItemEdit)
        Emitted once for each action of napari's own tools on these layers.
    """

    edited = Signal(object)

    def __init__(self, viewer: Viewer, session: Session, reveal_frame: Callable[[FrameSource], None]) -> None:
        super().__init__()
        self._viewer, self._session, self._navigation = viewer, session, session.navigation
        self._reveal_frame = reveal_frame
        self.viewport = Viewport(viewer, session.navigation)
        self._photo = FrameImageLayer(viewer, session.navigation)
        self._boundaries = ManagedImageLayer(viewer, "boundaries")
        self.tracks = TracksLayer(viewer, session)
        self.ruler = AnnotationLayer(viewer, "ruler", None, screen_width=2, label_colour=MAGENTA)
        self.boxes = AnnotationLayer(viewer, "boxes", self.edited.emit)
        self.outlines = AnnotationLayer(viewer, "outlines", self.edited.emit)
        self.fragments = AnnotationLayer(viewer, "fragments", None, screen_width=3.5)
        self.landmarks = AnnotationLayer(
            viewer, "landmarks", self.edited.emit, is_points=True, screen_width=8
        )
        # From bottom to top.
        self._overlays = (
            self._boundaries,
            self.tracks,
            self.ruler,
            self.boxes,
            self.outlines,
            self.fragments,
            self.landmarks,
        )

        self._is_enabled = self._shows_fragments = self._shows_boundaries = self._has_lost_image = False
        self._frame: FrameSource | None = None
        self._pixels: Any = None
        self._photo_shape: tuple[int, ...] = ()
        self._image_layer: Layer | None = None
        self._draft: Draft | None = None
        self._boundary_map_key: object = None
        self._fitted_project: object = None
        self._pending_zoom: tuple[FrameSource | None, Callable[[], None]] | None = None
        self._cache = ImageCache()
        self._image_request, self._boundary_request = LatestRequest(), LatestRequest()
        self._image_request.succeeded.connect(self._on_image_loaded)
        self._image_request.failed.connect(self._on_image_failed)
        self._boundary_request.succeeded.connect(self._show_boundary_map)
        self._boundary_request.failed.connect(session.status.show_error)
        self._zoom_timer = create_debounce_timer(self._redraw_after_zoom, self)
        # A task's results are drawn one layer per event: all at once would stall the window.
        self._is_staggered = False
        self._stagger_timer = create_debounce_timer(self.refresh, self)
        # Picks up the edits of other windows.
        self._reload_timer = QTimer(self)
        self._reload_timer.timeout.connect(session.navigation.reload_record)
        session.changed.connect(self.refresh)
        session.selection.zoom_requested.connect(self._zoom_to_box)
        session.selection.reveal_requested.connect(self._reveal_box)
        viewer.scene.camera.events.zoom.connect(self._on_zoom_changed)
        viewer.layers.events.removed.connect(self._on_layer_removed, position="first")

    @property
    def is_ready(self) -> bool:
        """Whether the displayed image is the session's current frame, so that a click belongs to it."""
        return self._is_enabled and self._frame is self._navigation.frame and self._pixels is not None

    @property
    def is_drawing(self) -> bool:
        """Whether some layers have yet to receive a task's results."""
        return self._stagger_timer.isActive()

    @property
    def pixels(self) -> Any:
        """The displayed (rows, columns) or (rows, columns, 3) image; None while it is loading."""
        return self._pixels

    @property
    def draft(self) -> Draft | None:
        """The outline or ruler that is being drawn."""
        return self._draft

    @property
    def has_unfinished_shape(self) -> bool:
        """Whether the user is in the middle of drawing a shape."""
        return self._draft is not None or self.outlines.has_new_row or self.boxes.has_new_row

    def set_draft(self, draft: Draft | None) -> None:
        """Display `draft`; with None, remove it."""
        self._draft = draft
        self._session.notify_changed()

    def set_enabled(self, is_enabled: bool) -> None:
        """Start or stop following the session."""
        self._is_enabled = is_enabled
        if is_enabled:
            self._reload_timer.start(_RELOAD_INTERVAL_MILLISECONDS)
        else:
            self._reload_timer.stop()
        self._session.notify_changed()

    def set_diagnostics(self, *, boundaries: bool, fragments: bool) -> None:
        """Show or hide the model's boundary map, and the contour fragments of its detections."""
        self._shows_boundaries, self._shows_fragments = boundaries, fragments
        self._session.notify_changed()

    def refresh(self) -> None:
        """Update the layers from the session."""
        if not self._is_enabled:
            return
        frame = self._navigation.frame
        location = self._navigation.timeline
        has_become_clip = (
            self.is_ready
            and get_layer(frame) is None
            and self._photo.clip is not (location and location.project_clip)
        )
        if frame is not self._frame or self._has_lost_image or has_become_clip:
            self._open_frame(frame)
        if isinstance(frame, LayerFrame):
            self._pixels = frame.open()
        if self.is_ready and not self.is_drawing:
            self._draw_overlays()

    def _zoom_to_box(self, box: Box | None) -> None:
        if not self.is_ready:
            self._pending_zoom = self._navigation.frame, partial(self._zoom_to_box, box)
        elif box is None:
            self.viewport.fit_box((0, 0, self._pixels.shape[0], self._pixels.shape[1]), _IMAGE_FILL_FRACTION)
        else:
            self.viewport.fit_box(box, _SPECIMEN_FILL_FRACTION)

    def _reveal_box(self, box: Box) -> None:
        if not self.is_ready:
            self._pending_zoom = self._navigation.frame, partial(self._reveal_box, box)
        elif not self.viewport.intersects_box(box):
            self._zoom_to_box(box)

    def _apply_pending_zoom(self) -> None:
        """Apply the zoom that was requested while the frame was loading, if it was for this frame."""
        pending, self._pending_zoom = self._pending_zoom, None
        if pending is not None and pending[0] is self._frame:
            pending[1]()

    def _open_frame(self, frame: FrameSource | None) -> None:
        self._frame, self._pixels = frame, None
        self._image_request.cancel()
        if self._has_lost_image or frame is None:
            self._remove_overlays()
        if frame is None:
            self._remove_photo()
        elif isinstance(frame, LayerFrame):
            self._reveal_frame(frame)
            self._remove_photo()
        else:
            self._photo.move_slider()
            self._cache.retain_only(self._list_frames_to_cache())
            self._image_request.submit(self._cache.load_pyramid(frame).result)

    def _list_frames_to_cache(self) -> list[FrameSource]:
        frames, index = self._navigation.frames, self._navigation.frame_index
        neighbourhood = (*frames[index : index + 2], *frames[index - 1 : index])
        return [frame for frame in neighbourhood if not isinstance(frame, LayerFrame)]

    def _on_image_loaded(self, levels: list[Any]) -> None:
        if not self._is_enabled or self._frame is None or self._frame is not self._navigation.frame:
            self._frame = None  # The next refresh opens the current frame.
            return
        is_same_shape = self._photo.layer is not None and self._photo_shape == levels[0].shape
        self._image_layer, self._photo_shape = None, levels[0].shape
        self._photo.show_frame(levels)
        # Not earlier, so that the overlays always have an image beneath them.
        self._reveal_frame(self._frame)
        self._pixels, self._is_staggered = levels[0], False
        self._draw_overlays()
        if not is_same_shape or self._fitted_project is not self._navigation.project:
            self._fitted_project = self._navigation.project
            self._zoom_to_box(None)
        self._apply_pending_zoom()
        for frame in self._list_frames_to_cache():
            self._cache.load_pyramid(frame)
        self._session.notify_changed()

    def _on_image_failed(self, error: BaseException) -> None:
        self._remove_overlays()
        self._remove_photo()
        self._session.status.show_error(error)

    def _on_layer_removed(self, event: Any) -> None:
        if event.value is self._image_layer:
            # The layer list is being changed, so the overlays can only be hidden now, and removed later.
            self._image_layer, self._has_lost_image = None, True
            for overlay in self._overlays:
                if overlay.layer is not None:
                    overlay.layer.visible = False

    def _remove_photo(self) -> None:
        self._image_layer = None
        self._photo.remove()
        self._cache.retain_only([])

    def _remove_overlays(self) -> None:
        self._has_lost_image, self._boundary_map_key = False, None
        for overlay in self._overlays:
            overlay.remove()

    def _draw_overlays(self) -> None:
        selection, transform = self._session.selection, self.viewport.get_layer_transform()
        self._image_layer = self._frame.layer if isinstance(self._frame, LayerFrame) else self._photo.layer
        entries = selection.visible_entries
        outline_items = build_outline_items(entries, selection.key)
        if self._draft is not None:
            outline_items += build_draft_items(self._draft, self.viewport.screen_pixel_size)
        box_items = build_box_items(entries, selection.key)
        self._update_line_widths()
        for overlay, items in (self.outlines, outline_items), (self.boxes, box_items):
            if overlay.draw_items(items, transform) and self._is_staggered:
                self._stagger_timer.start(_STAGGER_MILLISECONDS)
                return
        self._is_staggered = self._session.task.is_running
        self._draw_ruler(transform)
        if self._shows_fragments:
            self.fragments.draw_items(build_fragment_items(entries), transform)
        else:
            self.fragments.remove()
        landmark_items = build_landmark_items(entries, self._get_numbered_key())
        if self._image_layer is not None:
            pixels = self._frame.get_layer_array() if isinstance(self._frame, LayerFrame) else self._pixels
            landmark_items = assign_label_colours(
                landmark_items, pixels, self._image_layer, self.viewport.screen_pixel_size
            )
        self.landmarks.draw_items(landmark_items, transform, self._navigation.scheme.names)
        self.tracks.request_tracks()
        self._request_boundary_map()
        self._order_layers()
        if isinstance(self._frame, LayerFrame):
            self._apply_pending_zoom()

    def _draw_ruler(self, transform: dict[str, Any]) -> None:
        """The layer is created for the first ruler, and is kept so that the layer list stays constant."""
        items = build_ruler_items(self._navigation.record)
        if items or self.ruler.layer is not None:
            active_layer = self._viewer.layers.selection.active
            self.ruler.draw_items(items, transform)
            if active_layer is not None:
                self._viewer.layers.selection.active = active_layer

    def _get_numbered_key(self) -> str | None:
        """Return the selected entry's key, unless it is finished and so small that labels would hide it."""
        entry = self._session.selection.entry
        if entry is None:
            return None
        length = np.ptp(get_box_corners(entry.specimen.bounds), axis=0).max()
        has_room = length / self.viewport.screen_pixel_size > _SCREEN_PIXELS_PER_LABEL * len(entry.origins)
        return entry.key if has_room or entry.list_pending_landmarks(0) else None

    def _order_layers(self) -> None:
        layers = self._viewer.layers
        candidates = (self._image_layer, *(overlay.layer for overlay in self._overlays))
        expected_order = [layer for layer in candidates if layer in layers]
        if [layer for layer in layers if layer in expected_order] != expected_order:
            for layer in expected_order[1:]:
                layers.move(layers.index(layer), len(layers))

    def _request_boundary_map(self) -> None:
        model, frame = self._session.active_model.model, self._frame
        is_needed = self._shows_boundaries and model is not None
        key = (model, frame, id(self.viewport.get_layer_transform())) if is_needed else None
        if key == self._boundary_map_key:
            return
        self._boundary_map_key = key
        self._boundary_request.cancel()
        self._boundaries.remove()
        if key and model and frame:
            from shapefinder.core.inference.detection import compute_boundary_map

            self._boundary_request.submit(lambda: compute_boundary_map(model, frame.load()))

    def _show_boundary_map(self, result: tuple[Array, float]) -> None:
        if self.is_ready:
            boundary_map, stride = result
            transform = self.viewport.get_layer_transform()
            scale = transform["scale"]
            transform = {**transform, "scale": scale * stride, "translate": scale * (stride - 1) / 2}
            self._boundaries.show_pyramid([boundary_map], colormap="gray", opacity=0.85, **transform)
            self._order_layers()

    def _on_zoom_changed(self) -> None:
        self._zoom_timer.start(_ZOOM_DEBOUNCE_MILLISECONDS)

    def _redraw_after_zoom(self) -> None:
        if self.is_ready and self.landmarks.layer is not None and not self._has_lost_image:
            self._draw_overlays()

    def _update_line_widths(self) -> None:
        for overlay in (self.ruler, self.boxes, self.outlines, self.fragments):
            overlay.set_screen_pixel_size(self.viewport.screen_pixel_size)
        # napari sizes points by the layer's scale alone, ignoring its units and its affine.
        scale = abs(self.viewport.get_layer_transform()["scale"][-1])
        # Without a scheme the points are the model's outline samples, which would hide a small specimen.
        size_fraction = 1 if self._navigation.landmark_count else _OUTLINE_POINT_SIZE_FRACTION
        self.landmarks.set_screen_pixel_size(size_fraction / (self._viewer.scene.camera.zoom * scale))
