"""napari's Save in each output format, for the workbench's layers and for the user's own."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Layer, Points
from napari.types import FullLayerData
from napari.utils.notifications import show_info

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.scale import resolve_scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.formats.drawn_shapes import DrawnShape, assemble_specimens
from shapefinder.plugin.context import find_context
from shapefinder.plugin.layers.frame import get_source_path, list_layer_frames
from shapefinder.plugin.layers.managed import VIEWER_ID_KEY, is_managed_layer
from shapefinder.plugin.layers.user_layers import convert_layer_to_specimens, count_repeated_names
from shapefinder.project.dataset import build_dataset
from shapefinder.project.store import Project
from shapefinder.workflows.export import run_export


def _write_layers(format_name: str, path: str, layers: Sequence[FullLayerData]) -> list[str]:
    try:
        dataset = _build_layer_dataset(layers)
        show_info(" ".join([*run_to_completion(run_export(dataset, [path], format_name)), *dataset.notes]))
    except ShapefinderError as error:
        # napari takes a ValueError to mean that there is no writer, and discards its message.
        raise OSError(str(error)) from None
    return [path]


write_tps = partial(_write_layers, "tps")
write_geomorph = partial(_write_layers, "geomorph")
write_morphoj = partial(_write_layers, "morphoj")
write_table = partial(_write_layers, "table")
write_coco = partial(_write_layers, "coco")
write_imagej = partial(_write_layers, "imagej")
write_overlay = partial(_write_layers, "overlay")
write_labels = partial(_write_layers, "labels")
write_napari = partial(_write_layers, "napari")
write_deeplabcut = partial(_write_layers, "deeplabcut")
write_yolo = partial(_write_layers, "yolo")


def _build_layer_dataset(layers: Sequence[FullLayerData]) -> Dataset:
    """Return the current frame's specimens if any of `layers` is managed, and else convert `layers`."""
    managed = (_build_current_frame_dataset(attributes["metadata"]) for _, attributes, _ in layers)
    names = {attributes["name"] for _, attributes, _ in layers}
    dataset = next(filter(None, managed), None) or _convert_user_layers(names)
    if not dataset.specimen_count:
        raise ShapefinderError("the layers hold no points, outlines, boxes or labels to save")
    return dataset


def _build_current_frame_dataset(metadata: dict[str, Any]) -> Dataset | None:
    """Return the current frame's specimens, if `metadata` is that of a managed layer."""
    if (context := find_context(metadata.get(VIEWER_ID_KEY, 0))) is None:
        return None
    project, frame = context.session.navigation.project, context.session.navigation.frame
    if project is None or frame is None:
        return None
    return build_dataset(project, [frame], min_score=context.session.selection.min_score)


def _convert_user_layers(names: set[str]) -> Dataset:
    """Return the specimens in the layers `names`, on the image among them or else on the topmost image."""
    viewer = napari.current_viewer()
    all_layers = list(viewer.layers) if viewer else []
    images = [layer for layer in all_layers if isinstance(layer, Image) and not is_managed_layer(layer)]
    if not images:
        raise ShapefinderError("open the photo too: the file records its name and size")
    image = max(reversed(images), key=lambda layer: (layer.name in names, layer.visible))
    # The project only names the frames. Nothing is stored in it.
    frames = list_layer_frames(Project((get_source_path(image) or Path.cwd()).parent), image)
    shapes: dict[FrameSource, list[DrawnShape]] = defaultdict(list)
    scheme = Scheme()
    for layer in (layer for layer in all_layers if layer.name in names and not isinstance(layer, Image)):
        group_size = _get_point_group_size(layer)
        expected_scheme = scheme if scheme.names and group_size != 1 else Scheme.numbered(group_size)
        layer_scheme, specimens_by_frame = convert_layer_to_specimens(layer, frames, expected_scheme)
        scheme = layer_scheme if len(layer_scheme.names) > 1 else scheme
        for frame, specimens in specimens_by_frame.items():
            shapes[frame] += map(_convert_to_shape, specimens)
    return Dataset(tuple(_build_photo(frame, shapes[frame]) for frame in frames if frame in shapes), scheme)


def _build_photo(frame: FrameSource, shapes: list[DrawnShape]) -> Photo:
    scale = resolve_scale(metadata=frame.read_scale())
    specimens = tuple(specimen.with_scale(scale) for specimen in assemble_specimens(shapes)[1])
    return Photo(frame.path or Path(frame.label), frame.shape, specimens, frame.frame, source=frame)


def _get_point_group_size(layer: Layer) -> int:
    """Return the number of points for each specimen; 0 if a feature groups them, and 1 if nothing does.

    Single points are later assigned to the shape that they lie on.
    """
    if not isinstance(layer, Points):
        return 1
    return 0 if "specimen" in layer.features else count_repeated_names(layer) or 1


def _convert_to_shape(specimen: Specimen) -> DrawnShape:
    if specimen.landmarks is not None:
        return DrawnShape("point" if len(specimen.landmarks) == 1 else "landmarks", specimen.landmarks)
    if specimen.outline is not None:
        return DrawnShape("outline", specimen.outline)
    return DrawnShape("box", np.reshape(specimen.bounds, (2, 2)))
