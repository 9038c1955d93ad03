"""The mouse tools. One napari mode places, drags and deletes landmarks, and pans and zooms."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from napari import Viewer
from qtpy.QtCore import QObject, Signal

from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.canvas.canvas import Canvas
from shapefinder.plugin.canvas.edits import add_curve, add_shape, apply_item_edit
from shapefinder.plugin.canvas.items import CLICK_MARKER_RADIUS, Draft, ItemEdit, LayerItem
from shapefinder.plugin.canvas.landmark_placement import LandmarkPlacer
from shapefinder.plugin.canvas.refitting import Refitter
from shapefinder.plugin.canvas.specimen_proposals import SpecimenProposer
from shapefinder.plugin.layers.managed import is_managed_layer
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import submit_in_background
from shapefinder.project.assignment import get_shape_outline
from shapefinder.project.records import Line, convert_to_line

_PICK_RADIUS = 7
"""How close to a landmark a press picks it, in screen pixels."""
_PAN_THRESHOLD, _DRAG_THRESHOLD = 4, 1
"""How far the mouse moves before a press pans the view, or drags a landmark, in screen pixels."""
_LEFT_BUTTON, _RIGHT_BUTTON = 1, 2


class Tool(StrEnum):
    """What a click on the canvas does. With REVIEW it selects, and never starts a specimen."""

    REVIEW = "review"
    LANDMARKS = "landmarks"
    POLYGON = "polygon"
    LASSO = "lasso"
    SNAP = "snap"
    BOX = "box"
    CURVE = "curve"
    EDIT_OUTLINE = "edit outline"
    EDIT_BOX = "edit box"
    RULER = "ruler"
    DETECT = "detect"


_SHAPES_LAYER_MODES = {
    Tool.POLYGON: "add_polygon",
    Tool.LASSO: "add_polygon_lasso",
    Tool.BOX: "add_rectangle",
    Tool.CURVE: "add_polyline",
    Tool.EDIT_OUTLINE: "direct",
    Tool.EDIT_BOX: "select",
}
_ANNOTATION_TOOLS = (Tool.LANDMARKS, Tool.POLYGON, Tool.LASSO, Tool.SNAP, Tool.BOX)


class ToolController(QObject):
    """Translates mouse events, and the edits made with napari's tools, into edits of the session.

    Attributes
    ----------
    placer : LandmarkPlacer
        The state of the landmark tool.
    specimen_proposer : SpecimenProposer
    refitter : Refitter
    active_layer_changed : Signal()
        Emitted when another layer becomes the viewer's active layer.
    ruler_marked : Signal()
        Emitted on the second click of the ruler tool.
    """

    active_layer_changed = Signal()
    ruler_marked = Signal()

    def __init__(self, viewer: Viewer, session: Session, canvas: Canvas) -> None:
        super().__init__()
        self._viewer, self._session, self._canvas = viewer, session, canvas
        self.placer = LandmarkPlacer(session)
        self.specimen_proposer = SpecimenProposer(session, canvas)
        self.refitter = Refitter(session, self.specimen_proposer.get_model)
        self._tool = Tool.REVIEW
        self._activated_layer: object = None
        canvas.edited.connect(self._apply_edits)
        session.changed.connect(self._activate_tool_layer)
        session.navigation.about_to_leave.connect(self._close_draft)
        session.history.changed.connect(self._reclaim_keyboard)
        session.selection.zoom_requested.connect(self._reclaim_keyboard)
        viewer.layers.selection.events.active.connect(self._on_active_layer_changed)

    @property
    def tool(self) -> Tool:
        """The current tool."""
        return self._tool

    @property
    def ruler_length(self) -> float:
        """The distance between the ruler's two points, in image pixels; 0 until both are clicked."""
        draft = self._canvas.draft
        if draft is None or self._tool is not Tool.RULER:
            return 0
        return float(np.linalg.norm(np.ptp(draft.clicks, axis=0)))

    @property
    def ruler_line(self) -> Line | None:
        """The ruler's two marks in image pixels; None until two distinct ones are clicked."""
        draft = self._canvas.draft
        return convert_to_line(draft.clicks) if draft and self.ruler_length else None

    @property
    def has_draft_outline(self) -> bool:
        """Whether the snap tool has enough clicks for an outline."""
        draft = self._canvas.draft
        return self._tool is Tool.SNAP and draft is not None and len(draft.clicks) > 2

    def set_tool(self, tool: Tool) -> None:
        """Switch to `tool`. A snapped outline is saved, and any other draft is discarded."""
        self._close_draft()
        if tool is Tool.SNAP:
            # The import takes half a second, which the third click would otherwise wait for.
            submit_in_background(partial(import_module, "shapefinder.plugin.canvas.snapping"))
        if self._tool in _SHAPES_LAYER_MODES:
            for overlay in (self._canvas.outlines, self._canvas.boxes):
                if overlay.layer is not None:
                    overlay.layer.mode = "pan_zoom"
        self._tool, self._activated_layer = tool, None
        self.specimen_proposer.set_annotating(tool in _ANNOTATION_TOOLS)
        self._session.notify_changed()

    def undo(self) -> None:
        """Remove the last click of the draft if there is one, and otherwise undo the last edit."""
        if (draft := self._canvas.draft) is None:
            self._session.history.undo()
        else:
            self._set_draft_clicks(draft.clicks[:-1])

    def save_draft_outline(self) -> None:
        """Save the snapped outline, if there is one. It stays a draft if it cannot be saved."""
        if self.has_draft_outline and (draft := self._canvas.draft):
            record = self._session.navigation.record
            add_shape(self._session, draft.path[:-1], is_box=False)
            if self._session.navigation.record is not record:
                self.discard_draft()

    def discard_draft(self) -> None:
        """Discard the clicks of the outline or ruler that is being drawn."""
        self._canvas.set_draft(None)

    def handle_mouse_press(self, event: Any) -> Iterator[None]:
        """Act as a napari drag callback. It does nothing unless the active layer is in pan/zoom mode."""
        viewer, canvas, viewport = self._viewer, self._canvas, self._canvas.viewport
        active_layer = viewer.layers.selection.active
        is_pan_zoom = active_layer is None or active_layer.mode == "pan_zoom"
        if not (canvas.is_ready and is_pan_zoom and viewer.dims.ndisplay == 2) or event.modifiers:
            return
        frame, button, press_position = self._session.navigation.frame, event.button, np.array(event.pos)
        point = viewport.convert_to_image(event.position)
        row = None if self._tool in (Tool.SNAP, Tool.RULER, Tool.DETECT) else self._pick_landmark(point)
        item = None if row is None else canvas.landmarks.items[row]
        event.handled = item is not None
        if item is not None and button == _LEFT_BUTTON:
            self.refitter.prepare_refit(item.entry)
        is_dragged = False
        yield
        while event.type == "mouse_move":
            threshold = _DRAG_THRESHOLD if item else _PAN_THRESHOLD
            is_dragged |= bool(np.linalg.norm(event.pos - press_position) >= threshold)
            if row is not None and item is not None and button == _LEFT_BUTTON and is_dragged:
                offset = viewport.convert_to_image(event.position) - point
                canvas.landmarks.preview_point(row, item.points[0] + offset)
            event.handled = item is not None or not is_dragged
            yield
        if frame is not self._session.navigation.frame:
            return
        with self._session.status.catch_errors():
            if item is not None and button == _RIGHT_BUTTON:
                self._apply_edits([ItemEdit(item, None)])
            elif item is not None and button == _LEFT_BUTTON and is_dragged:
                offset = viewport.convert_to_image(event.position) - point
                self._apply_edits([ItemEdit(item, item.points + offset)])
            elif button == _LEFT_BUTTON and not is_dragged:
                self._handle_click(point, item)

    def _on_active_layer_changed(self) -> None:
        self.active_layer_changed.emit()

    def _close_draft(self) -> None:
        self.save_draft_outline()
        self.discard_draft()

    def _activate_tool_layer(self) -> None:
        """Select the tool's layer and set its mode, once for each tool and each new layer."""
        canvas = self._canvas
        overlay = canvas.boxes if self._tool in (Tool.BOX, Tool.EDIT_BOX) else canvas.outlines
        layer = (overlay if self._tool in _SHAPES_LAYER_MODES else canvas.landmarks).layer
        if layer is None or not canvas.is_ready or self._activated_layer is layer:
            return
        self._activated_layer = layer
        self._viewer.layers.selection.active = layer
        layer.mode = _SHAPES_LAYER_MODES.get(self._tool, "pan_zoom")

    def _reclaim_keyboard(self) -> None:
        """Select the tool's layer after an action on a specimen: on a user's layer the keys are napari's."""
        active_layer = self._viewer.layers.selection.active
        if active_layer is not None and not is_managed_layer(active_layer):
            self._activated_layer = None
            self._session.notify_changed()

    def _handle_click(self, point: Array, item: LayerItem | None) -> None:
        self._reclaim_keyboard()
        if self._tool is Tool.RULER:
            self._add_ruler_click(point)
        elif self._tool is Tool.SNAP:
            self._add_snap_click(point)
        elif self._tool is Tool.DETECT:
            self.set_tool(Tool.REVIEW)
            self.refitter.detect_at_point(point)
        elif self._is_landmark_click(point, item):
            before = self._session.navigation.record
            self.placer.place_landmark(point)
            self.refitter.refit_after_edit(before)
        elif key := (item.entry.key if item else self._pick_entry(point)):
            self._session.selection.select_entry(key)

    def _is_landmark_click(self, point: Array, item: LayerItem | None) -> bool:
        image_shape = np.array(self._canvas.pixels.shape[:2])
        if (point < -0.5).any() or (point > image_shape - 0.5).any():
            return False
        if self._tool is Tool.LANDMARKS:
            return item is None or self.placer.active_entry is not None
        # During review a click can only fill the gap of a deleted landmark.
        is_on_other_specimen = item is not None and item.entry.key != self._session.selection.key
        return (
            self._tool is Tool.REVIEW and not is_on_other_specimen and self.placer.is_near_active_entry(point)
        )

    def _pick_landmark(self, point: Array) -> int | None:
        """Return the row of the landmark within `_PICK_RADIUS` of `point`, if there is one."""
        items = self._canvas.landmarks.items
        # Without a scheme the points are the model's outline samples, which only follow the outline.
        if not items or self._canvas.landmarks.layer is None or not self._session.navigation.landmark_count:
            return None
        distances = np.linalg.norm(np.concatenate([item.points for item in items]) - point, axis=1)
        row = int(distances.argmin())
        return row if distances[row] <= _PICK_RADIUS * self._canvas.viewport.screen_pixel_size else None

    def _pick_entry(self, point: Array) -> str | None:
        """Return the key of the specimen whose box contains `point` and has the nearest centre."""
        distances = {}
        for entry in self._session.selection.visible_entries:
            low, high = np.reshape(entry.specimen.bounds, (2, 2))
            if ((low <= point) & (point <= high)).all():
                distances[entry.key] = float(np.linalg.norm((low + high) / 2 - point))
        return min(distances, key=distances.__getitem__, default=None)

    def _add_ruler_click(self, point: Array) -> None:
        draft = self._canvas.draft
        has_start = draft is not None and len(draft.clicks) == 1
        self._set_draft_clicks(np.vstack([draft.clicks, point]) if draft and has_start else point[None])
        if has_start:
            self.ruler_marked.emit()

    def _add_snap_click(self, point: Array) -> None:
        draft = self._canvas.draft
        # With a larger radius, a click on the opposite edge of a thin tail would close the outline.
        closing_radius = CLICK_MARKER_RADIUS * self._canvas.viewport.screen_pixel_size
        if draft is None:
            self._set_draft_clicks(point[None])
        elif self.has_draft_outline and np.linalg.norm(point - draft.clicks[0]) <= closing_radius:
            self.save_draft_outline()
        else:
            self._set_draft_clicks(np.vstack([draft.clicks, point]))

    def _set_draft_clicks(self, clicks: Array) -> None:
        path = clicks
        if len(clicks) > 2:
            from shapefinder.plugin.canvas.snapping import snap_outline

            outline = snap_outline(self._canvas.pixels, clicks)
            path = np.vstack([outline, outline[0]])
        self._canvas.set_draft(Draft(clicks, path) if len(clicks) else None)

    def _apply_edits(self, edits: Sequence[ItemEdit]) -> None:
        session = self._session
        session.notify_changed()  # Restores the layers if an edit is refused.
        if not self._canvas.is_ready:
            return
        before = session.navigation.record
        with session.status.catch_errors(), session.history.group_edits():
            for edit in edits:
                self._apply_edit(*edit)
        self.refitter.refit_after_edit(before)
        is_deletion = any(edit.points is None for edit in edits)
        if is_deletion and self.placer.active_entry and (index := self.placer.next_landmark) is not None:
            session.status.show_status(f"Click to place landmark {index + 1}, or leave it missing.")

    def _apply_edit(self, item: LayerItem | None, points: Array | None, shape_type: str) -> None:
        session = self._session
        if item is not None:
            session.selection.select_entry(item.entry.key)
            scheme = session.navigation.scheme
            session.history.edit_record(partial(apply_item_edit, item=item, points=points, scheme=scheme))
        elif points is not None and shape_type == "point":
            self.placer.place_landmark(points[0])
        elif points is not None and shape_type in ("path", "line"):
            add_curve(session, points)
        elif points is not None:
            add_shape(session, get_shape_outline(points, shape_type), shape_type == "rectangle")
