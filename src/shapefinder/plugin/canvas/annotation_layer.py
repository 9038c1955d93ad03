"""A managed Points or Shapes layer that displays items, and reports the edits made with napari's tools."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer, Points, Shapes

from shapefinder.core.runtime.arrays import Array
from shapefinder.plugin.canvas.items import ItemEdit, LayerItem, build_features
from shapefinder.plugin.colours import YELLOW
from shapefinder.plugin.layers.managed import ManagedLayer
from shapefinder.plugin.session.tasks import create_debounce_timer

_LABEL_DELAY_MILLISECONDS = 150
_WIDTH_HYSTERESIS = 1.25
"""The factor by which the zoom must change before line widths are updated, which is slow."""
_LANDMARK_LABEL_SIZE = 12
_MIN_POINT_PIXELS, _MAX_POINT_GROWTH = 2, 1.5


class AnnotationLayer(ManagedLayer):
    """A layer with one row for each `LayerItem`.

    Parameters
    ----------
    viewer : Viewer
        The viewer that holds the layer.
    name : str
        The layer's initial name.
    on_edited : callable or None
        Called with the list of `ItemEdit`s of each user action. With None the layer is read-only.
    is_points : bool
        Whether it is a Points layer, as opposed to a Shapes layer.
    label_colour : str
        The colour of the rows' labels.
    screen_width : float
        The width of lines or the diameter of points, in screen pixels.
    """

    def __init__(
        self,
        viewer: Viewer,
        name: str,
        on_edited: Callable[[list[ItemEdit]], None] | None,
        is_points: bool = False,
        screen_width: float = 1.6,
        label_colour: str = YELLOW,
    ) -> None:
        super().__init__(viewer, name)
        self._on_edited, self._is_points, self._screen_width = on_edited, is_points, screen_width
        self._items: list[LayerItem] = []
        self._transform: dict[str, Any] = {}
        self._label_colour = label_colour
        self._is_stale = False
        self._attributes: object = None
        self._data_width = 1.0
        self._label_timer = create_debounce_timer(self._update_label_visibility)

    @property
    def items(self) -> Sequence[LayerItem]:
        """The item of each row."""
        return self._items

    @property
    def has_new_row(self) -> bool:
        """Whether one of napari's tools is drawing a row, which `draw_items` would discard."""
        return self.layer is not None and len(self._layer.data) > len(self._items)

    def draw_items(
        self, items: Sequence[LayerItem], transform: dict[str, Any], landmark_names: Sequence[str] = ()
    ) -> bool:
        """Display `items`, creating the layer if necessary.

        Parameters
        ----------
        items : sequence of LayerItem
            The rows.
        transform : dict
            The layer attributes from `Viewport.get_layer_transform`.
        landmark_names : sequence of str
            The scheme's names, for the features of a Points layer.

        Returns
        -------
        bool
            Whether `items` differ from those displayed before.
        """
        if self.layer is None:
            self._create_layer(transform)
        elif transform is not self._transform:
            for name, value in transform.items():
                setattr(self._layer, name, value)
        self._transform = transform
        is_unchanged = len(items) == len(self._items) and all(
            map(LayerItem.has_same_appearance, items, self._items)
        )
        self._items = list(items)
        if self._is_stale or not is_unchanged:
            self._replace_data(build_features(items, landmark_names if self._is_points else None))
        self._is_stale = False
        return not is_unchanged

    def preview_point(self, row: int, point: Array) -> None:
        """Display the landmark in `row` at (2,) `point` while it is being dragged."""
        self._is_stale = True
        if self.layer is not None and row < len(self._layer.data):
            self._layer.data[row] = point
            self._layer.refresh(thumbnail=False, extent=False)

    def set_screen_pixel_size(self, size: float) -> None:
        """Keep the on-screen width constant at any zoom. `size` is a screen pixel's length in layer data."""
        width = size * self._screen_width
        if 1 / _WIDTH_HYSTERESIS < width / self._data_width < _WIDTH_HYSTERESIS:
            return
        self._data_width, layer = width, self.layer
        if layer is not None and self._is_points:
            layer.size = layer.current_size = width
        elif layer is not None:
            layer.edge_width = layer.current_edge_width = width
            layer.refresh(thumbnail=False, extent=False)

    def _replace_data(self, features: dict[str, Array]) -> None:
        layer = self._layer
        style = [(item.shape_type, item.colour, item.label_colour) for item in self._items]
        attributes = style, [column.tolist() for column in features.values()]
        # After a drag or a refit only the points differ, and napari is slower to set the rest.
        is_move = attributes == self._attributes and len(layer.data) == len(self._items) > 0
        self._attributes = attributes
        # Each assignment would make napari redraw the layer and recompute the scene's extent.
        # Blocking the events also keeps these changes from being reported as the user's edits.
        with layer.events.blocker_all(), layer.text.events.blocker_all():
            if self._is_points:
                self._set_points(None if is_move else features)
            else:
                self._set_shapes(None if is_move else features)
        if self._is_points or layer.text.visible:
            self._update_label_visibility()
        elif any(item.label for item in self._items):
            # A layer's first labels take as long to render as its shapes, so they wait for a later event.
            self._label_timer.start(_LABEL_DELAY_MILLISECONDS)
        layer.refresh(thumbnail=False)
        layer.events.features()
        layer.events.thumbnail()

    def _update_label_visibility(self) -> None:
        if self.layer is not None:
            # Even empty labels are slow to render.
            self._layer.text.visible = any(item.label for item in self._items)

    def _create_layer(self, transform: dict[str, Any]) -> None:
        text = {
            "string": "{label}",
            "color": self._label_colour,
            "size": 9,
            "anchor": "upper_left",
            "visible": False,
        }
        attributes = {"name": self._name, "ndim": 2, "opacity": 1, "text": text, **transform}
        if self._is_points:
            layer: Layer = Points(
                features=build_features([], ()),
                size=self._data_width,
                canvas_size_limits=(_MIN_POINT_PIXELS, _MAX_POINT_GROWTH * self._screen_width),
                border_color="black",
                border_width=0.1,
                **attributes,
            )
        else:
            layer = Shapes(
                features=build_features([]),
                face_color="transparent",
                edge_color=YELLOW,
                edge_width=self._data_width,
                **attributes,
            )
        layer.editable = self._on_edited is not None
        layer.events.data.connect(self._on_data_changed)
        self._add_to_viewer(layer)
        self._items, self._attributes = [], None

    def _set_points(self, features: dict[str, Array] | None) -> None:
        """Without `features`, set only the coordinates."""
        layer = self._layer
        layer.selected_data = set()
        layer.data = np.reshape([item.points for item in self._items], (-1, 2))
        if features is None:
            return
        layer.features = features
        if self._items:
            layer.size = self._data_width
            layer.face_color = [item.colour for item in self._items]
            layer.text.size = _LANDMARK_LABEL_SIZE
            layer.text.color = {"array": [item.label_colour for item in self._items], "default": YELLOW}

    def _set_shapes(self, features: dict[str, Array] | None) -> None:
        """Without `features`, set only the vertices."""
        layer = self._layer
        selected_rows = set(layer.selected_data) if len(layer.data) == len(self._items) else set()
        layer.selected_data = set()
        layer.data = [item.points for item in self._items] if features is None else []
        if self._items and features is not None:
            layer.add(
                [item.points for item in self._items],
                shape_type=[item.shape_type for item in self._items],
                edge_color=[item.colour for item in self._items],
                edge_width=self._data_width,
                face_color="transparent",
            )
            layer.features = features
        if selected_rows:
            layer.selected_data = selected_rows

    def _on_data_changed(self, event: Any) -> None:
        action = str(event.action)
        if self._on_edited is None or action not in ("added", "changed", "removed"):
            return
        self._is_stale, self._attributes = True, None
        items = self._items
        rows = [np.array(vertices, float, ndmin=2) for vertices in self._layer.data]
        shape_types = ["point"] * len(rows) if self._is_points else self._layer.shape_type
        edits = []
        if action == "removed":
            self._items = [item for row, item in enumerate(items) if row not in event.data_indices]
            edits = [ItemEdit(items[row], None) for row in sorted(event.data_indices) if row < len(items)]
        elif action == "added":
            edits = [ItemEdit(None, rows[row], shape_types[row]) for row in range(len(items), len(rows))]
        elif len(rows) == len(items):
            edits = [
                ItemEdit(item, points, shape_type)
                for item, points, shape_type in zip(items, rows, shape_types, strict=True)
                if points.shape != item.points.shape or len(item.find_moved_vertices(points))
            ]
        if edits:
            self._on_edited(edits)
