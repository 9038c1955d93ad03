"""A clip's specimens as ordinary napari layers with a time axis, for scripts and other plugins."""

from collections.abc import Sequence

import numpy as np
from napari import Viewer
from napari.layers import Layer, Points, Shapes

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.plugin.canvas.items import (
    LayerItem,
    build_features,
    build_landmark_items,
    build_outline_items,
)
from shapefinder.plugin.canvas.timeline import get_clip_transform, get_slider_position, select_window
from shapefinder.plugin.layers.frame import LayerFrame
from shapefinder.plugin.session.state import Session
from shapefinder.project.clips import ProjectClip
from shapefinder.project.store import Project

_MAX_DETECTION_COUNT = 5000
"""napari takes about a millisecond for each outline, and keeps a mesh of them all."""
_EDGE_WIDTH, _POINT_SIZE = 1, 3


def add_clip_layers(viewer: Viewer, session: Session) -> None:
    """Build layers of the current clip's outlines and landmarks in the background, then add them."""
    project, frame, location = (
        session.navigation.project,
        session.navigation.frame,
        session.navigation.timeline,
    )
    assert project is not None and frame is not None and location is not None
    window = select_window(location, _MAX_DETECTION_COUNT)

    def add_layers(layers: Sequence[Layer]) -> None:
        if project is not session.navigation.project:
            return
        active_layer = viewer.layers.selection.active
        viewer.layers.extend(layers)
        viewer.layers.selection.active = active_layer
        session.status.show_status(
            f"Copied frames {window[0]} to {window[-1]}. The copies do not follow later edits."
        )

    steps = _build_layers(project, location.project_clip, window, frame, session.selection.min_score)
    session.task.start("Copying to layers", steps, add_layers)


def _build_layers(
    project: Project, clip: ProjectClip, window: range, current: FrameSource, min_score: float
) -> Steps[list[Layer]]:
    outlines: list[tuple[LayerItem, tuple[int, ...]]] = []
    landmarks: list[tuple[LayerItem, tuple[int, ...]]] = []
    indices = {clip.clip.frames[index].key: index for index in window}
    for record in project.iterate_all_records(clip.clip.frames[window.start : window.stop]):
        index = indices[record.key]
        yield Progress("Reading", (index - window.start) / len(window))
        position = get_slider_position(clip, index, isinstance(current, LayerFrame))
        entries = [entry for entry in record.entries if entry.is_visible(min_score)]
        outlines += [(item, position) for item in build_outline_items(entries, None)]
        landmarks += [(item, position) for item in build_landmark_items(entries, None)]
    layers: list[Layer] = []
    for part, rows in ("outlines", outlines), ("landmarks", landmarks):
        items = [item for item, _ in rows]
        vertices = [
            np.hstack([np.tile(position, (len(item.points), 1)), item.points]) for item, position in rows
        ]
        colours = [item.colour for item in items]
        attributes = {"name": f"{clip.clip.name} {part}", "opacity": 1, **get_clip_transform(current)}
        if items and part == "outlines":
            layers.append(
                Shapes(
                    vertices,
                    shape_type=[item.shape_type for item in items],
                    features=build_features(items),
                    edge_color=colours,
                    edge_width=_EDGE_WIDTH,
                    face_color="transparent",
                    **attributes,
                )
            )
        elif items:
            layers.append(
                Points(
                    np.concatenate(vertices),
                    features=build_features(items, project.scheme.names),
                    face_color=colours,
                    border_width=0,
                    size=_POINT_SIZE,
                    **attributes,
                )
            )
    return layers
