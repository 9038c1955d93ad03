"""Specimens as the rows of napari layers, each with its colour and label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.formats.overlay import get_track_colour
from shapefinder.plugin.colours import BLOCK_COLOURS, GREEN, GREY, MAGENTA, ORANGE, RED, SKY, YELLOW
from shapefinder.project.records import ImageRecord, LandmarkOrigin, SpecimenRecord, Status

CLICK_MARKER_RADIUS = 3
"""Half the side of the square around each click of a draft, in screen pixels."""

# A Shapes layer stores its vertices as float32.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-6, 1e-4
_RULER_END_FRACTION = 0.04
"""Half the length of the cross line at each end of a ruler, as a fraction of the ruler's length."""
_ORIGIN_COLOURS = {
    LandmarkOrigin.PLACED: GREEN,
    LandmarkOrigin.PREDICTED: MAGENTA,
    LandmarkOrigin.CORRECTED: SKY,
}

Part = Literal["landmark", "outline", "box", "curve", "fragment", "draft", "ruler"]


@dataclass(frozen=True, eq=False)
class Draft:
    """An outline or ruler that is being drawn: its (n, 2) `clicks`, and the (m, 2) `path` through them."""

    clicks: Array
    path: Array


@dataclass(frozen=True, eq=False)
class LayerItem:
    """One row of a Points or Shapes layer.

    Attributes
    ----------
    entry : SpecimenRecord
        The specimen that the row belongs to.
    part : str
        The kind of geometry.
    points : (n, 2) ndarray
        The vertices, in image pixels; (1, 2) for a landmark.
    colour : str
        A hexadecimal colour.
    index : int
        The index of the landmark, curve or fragment within the specimen.
    label : str
        The text beside the row.
    label_colour : str
        The colour of a landmark's label.
    """

    entry: SpecimenRecord
    part: Part
    points: Array
    colour: str
    index: int = 0
    label: str = ""
    label_colour: str = YELLOW

    @property
    def shape_type(self) -> str:
        """The shape type in a Shapes layer."""
        return {"outline": "polygon", "box": "rectangle"}.get(self.part, "path")

    def find_moved_vertices(self, points: Array) -> Array:
        """Return the indices at which (n, 2) `points` differ from `self.points` by more than rounding."""
        is_close = np.isclose(points, self.points, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE)
        return np.flatnonzero(~is_close.all(axis=1))

    def has_same_appearance(self, other: "LayerItem") -> bool:
        """Return whether replacing this item with `other` would leave the layer unchanged."""
        first, second = (
            (
                item.entry.key,
                item.entry.review,
                item.entry.specimen.track,
                item.part,
                item.index,
                item.colour,
                item.label,
                item.label_colour,
            )
            for item in (self, other)
        )
        return first == second and np.array_equal(self.points, other.points)


class ItemEdit(NamedTuple):
    """A change to one row of a layer. `item` is None for a new row, and `points` None for a deleted row."""

    item: LayerItem | None
    points: Array | None
    shape_type: str = "point"


def build_landmark_items(entries: Sequence[SpecimenRecord], numbered_key: str | None) -> list[LayerItem]:
    """Return the landmarks, coloured by origin. Only those of the entry `numbered_key` are labelled."""
    return [
        LayerItem(
            entry,
            "landmark",
            point[None],
            GREY if entry.specimen.ignored else _ORIGIN_COLOURS[entry.origins[index]],
            index,
            str(index + 1) if entry.key == numbered_key else "",
        )
        for entry in entries
        if entry.specimen.landmarks is not None
        for index, point in enumerate(entry.specimen.landmarks)
        if not np.isnan(point).any()
    ]


def build_outline_items(entries: Sequence[SpecimenRecord], selected_key: str | None) -> list[LayerItem]:
    """Return the outlines and curves. A detection that has only a box shows its fragments as its outline."""
    items = []
    for entry in entries:
        specimen, colour = entry.specimen, _get_entry_colour(entry, selected_key)
        if specimen.outline is not None:
            items.append(LayerItem(entry, "outline", specimen.outline, colour))
        elif specimen.landmarks is None:
            items += build_fragment_items([entry], colour)
        items += [
            LayerItem(entry, "curve", curve, ORANGE, index)
            for index, curve in enumerate(specimen.curves)
            if len(curve) > 1
        ]
    return items


def build_box_items(entries: Sequence[SpecimenRecord], selected_key: str | None) -> list[LayerItem]:
    """Return the boxes of detections, labelled with their track or unreviewed score, and the manual boxes."""
    return [
        LayerItem(
            entry,
            "box",
            get_box_corners(entry.specimen.bounds),
            _get_entry_colour(entry, selected_key),
            label=_get_box_label(entry),
        )
        for entry in entries
        if isinstance(entry.specimen, Detection) or entry.specimen.box is not None
    ]


def build_fragment_items(entries: Sequence[SpecimenRecord], colour: str = "") -> list[LayerItem]:
    """Return the contour fragment that each or-node chose, in `colour` or else in its block's colour."""
    return [
        LayerItem(entry, "fragment", fragment, colour or BLOCK_COLOURS[node % len(BLOCK_COLOURS)], node)
        for entry in entries
        if isinstance(entry.specimen, Detection)
        for node, fragment in enumerate(entry.specimen.fragments)
        if len(fragment) > 1
    ]


def build_draft_items(draft: Draft, screen_pixel_size: float) -> list[LayerItem]:
    """Return the path of `draft`, and a square around each click. `screen_pixel_size` is in image pixels."""
    square = CLICK_MARKER_RADIUS * screen_pixel_size * get_box_corners((-1, -1, 1, 1))[[0, 1, 2, 3, 0]]
    paths = [*(draft.clicks[:, None] + square), draft.path]
    return [LayerItem(SpecimenRecord(key=""), "draft", path, ORANGE) for path in paths if len(path) > 1]


def build_ruler_items(record: ImageRecord) -> list[LayerItem]:
    """Return the measured line with cross lines at its ends, labelled with its physical length."""
    ruler, scale = record.ruler, record.scale
    if ruler is None or ruler.line is None:
        return []
    line = np.array(ruler.line)
    direction = line[1] - line[0]
    cross_line = _RULER_END_FRACTION * np.outer([-1, 1], direction[::-1] * [1, -1])
    colour = RED if ruler.note or scale is None else MAGENTA if ruler.is_automatic else GREEN
    label = f"{np.linalg.norm(direction) * scale.size:.4g} {scale.unit}" if scale else "not read"
    entry = SpecimenRecord(key="")
    return [
        LayerItem(entry, "ruler", line, colour, label=label),
        *(LayerItem(entry, "ruler", end + cross_line, colour) for end in line),
    ]


def build_features(
    items: Sequence[LayerItem], landmark_names: Sequence[str] | None = None
) -> dict[str, Array]:
    """Return the feature table of a layer of `items`. With `landmark_names`, add the landmark columns."""
    columns: dict[str, tuple[list[Any], type]] = {
        "specimen": ([item.entry.key for item in items], object),
        "category": ([item.entry.specimen.category for item in items], object),
        "status": ([str(item.entry.review) for item in items], object),
        "track": ([item.entry.specimen.track or 0 for item in items], int),
        "score": ([item.entry.score for item in items], float),
        "label": ([item.label for item in items], object),
    }
    if landmark_names is not None:
        names = dict(enumerate(landmark_names))
        columns["number"] = [item.index + 1 for item in items], int
        columns["name"] = [names.get(item.index, "") for item in items], object
        columns["origin"] = [str(item.entry.origins[item.index]) for item in items], object
    return {name: np.array(values, dtype) for name, (values, dtype) in columns.items()}


def _get_box_label(entry: SpecimenRecord) -> str:
    if (track := entry.specimen.track) is not None:
        return f"{track} interpolated" if entry.specimen.interpolated else str(track)
    return f"{entry.score:.2f}" if entry.status is Status.PREDICTED else ""


def _get_entry_colour(entry: SpecimenRecord, selected_key: str | None) -> str:
    if entry.key == selected_key:
        return YELLOW
    if entry.specimen.ignored:
        return GREY
    if entry.specimen.track is not None:
        return get_track_colour(entry.specimen.track)
    return GREEN if entry.is_confirmed else MAGENTA
