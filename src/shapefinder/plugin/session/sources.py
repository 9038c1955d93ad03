"""The origin of the session's frames and project: a directory, or the viewer's Image layers."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from weakref import WeakSet

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.io.discovery import is_directory
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.y_axis import AmbiguousAxisError
from shapefinder.plugin.layers.frame import (
    LayerFrame,
    compute_content_name,
    get_layer,
    get_source_path,
    list_layer_clips,
    list_layer_frames,
)
from shapefinder.plugin.layers.managed import is_managed_layer
from shapefinder.plugin.session.state import Session
from shapefinder.plugin.session.tasks import LatestRequest
from shapefinder.project.frame_list import FrameList, merge_frame_lists
from shapefinder.project.importing import ImportResult, import_annotations
from shapefinder.project.listing import DirectoryListing, open_directory
from shapefinder.project.relinking import relink_records
from shapefinder.project.store import Project
from shapefinder.project.user_data import create_layer_project, find_layer_project, open_directory_project

if TYPE_CHECKING:
    from shapefinder.core.models.model import Model

_TRANSFORM_EVENTS = ("scale", "translate", "rotate", "shear", "affine", "units", "name")


class _LayerSource(NamedTuple):
    project: Project
    frames: FrameList


class _LoadedModel(NamedTuple):
    """A project's stored model. `previous` is the model that was active when loading began."""

    model: "Model"
    path: Path
    previous: "Model | None"


class ImageSources:
    """Supplies the session's frames.

    The newest or the selected Image layer is the current image, and napari's sliders choose its frame.
    """

    def __init__(self, viewer: Viewer, session: Session) -> None:
        self._viewer, self._session, self._navigation = viewer, session, session.navigation
        self._projects_by_store: dict[Path, Project] = {}
        self._listing: DirectoryListing | None = None
        self._layer_sources: dict[Image, _LayerSource] = {}
        self._fileless_project: Project | None = None
        self._seen_layers: WeakSet[Layer] = WeakSet()
        self._is_tracking_layers = self._is_moving_sliders = False
        self._import_path: Path | None = None
        self._needs_y_axis = False
        session.task.failed.connect(self._on_task_failed)
        self._project_loader = LatestRequest()
        self._project_loader.succeeded.connect(self._on_project_loaded)
        self._project_loader.failed.connect(session.status.show_error)
        viewer.layers.events.inserted.connect(self._on_layer_inserted)
        viewer.layers.events.removed.connect(self._on_layer_removed)
        viewer.layers.selection.events.active.connect(self._on_layer_selected)
        viewer.dims.events.point.connect(self._on_slider_moved)

    @property
    def needs_y_axis(self) -> bool:
        """Whether the last import failed because the direction of the file's y axis is ambiguous."""
        return self._needs_y_axis

    def set_layer_tracking(self, enabled: bool) -> None:
        """Start or stop adopting new Image layers. They are adopted only while a widget is visible."""
        self._is_tracking_layers = enabled
        new_layers = [layer for layer in self._viewer.layers if enabled and layer not in self._seen_layers]
        active_layer = self._viewer.layers.selection.active
        for layer in new_layers:
            self._adopt_layer(layer)
        if active_layer in new_layers and active_layer in self._layer_sources:
            self._open_layer(active_layer)

    def open_directory(self, directory: Path) -> None:
        """List `directory` in the background, then open its first photo that is not done."""
        self._session.task.start("Opening the directory", open_directory(directory), self.show_listing)

    def open_video(self, path: Path) -> None:
        """Open one video in the background, with the project of its directory."""
        steps = open_directory(path.parent, paths=[path])
        self._session.task.start("Opening the video", steps, self.show_listing)

    def import_annotations(self, path: Path, y_up: bool | None = None) -> None:
        """Import the annotation file or directory `path` in the background, then open its photos.

        `y_up` is whether y counts from the bottom edge. By default the format or the photos decide.
        """
        listing = self._listing
        project, directory = (listing.project, listing.directory) if listing else (None, None)
        steps = import_annotations(path, project, directory, y_up=y_up)
        self._session.task.start("Importing", steps, self._show_import)
        self._import_path, self._needs_y_axis = path, False

    def retry_import(self, y_up: bool) -> None:
        """Repeat the last import, with y counting from the bottom edge if `y_up` and else from the top."""
        if self._import_path is not None:
            self.import_annotations(self._import_path, y_up)

    def set_channel(self, channel: int) -> None:
        """Display and search `channel` of the directory's multichannel files."""
        if self._listing is None or (current := self._navigation.frame) is None:
            return
        self._listing.project.set_channel(channel)
        frames = [
            replace(frame, channel=channel)
            if isinstance(frame, FileFrame) and frame.channel is not None
            else frame
            for frame in self._listing.frames
        ]
        self._listing = self._listing._replace(frames=FrameList(frames))
        self._open_frame(self._listing.project, next(frame for frame in frames if frame.key == current.key))

    def show_listing(self, listing: DirectoryListing) -> None:
        """Open the first photo of `listing` that is not done, and show the listing's messages."""
        self._listing, self._needs_y_axis, project = listing, False, listing.project
        self._projects_by_store[project.store] = project
        for layer, source in self._layer_sources.items():
            if source.project.store == project.store:
                self._layer_sources[layer] = source._replace(project=project)
        incomplete_frames = (
            frame
            for frame in listing.frames
            if not ((record := project.get_cached_record(frame.key)) and record.complete)
        )
        self._session.status.show_lines(listing.messages, is_error=True)
        self._open_frame(project, next(incomplete_frames, listing.frames[0]))

    def reveal_frame(self, frame: FrameSource) -> None:
        """Move the sliders to `frame`, and hide the other Image layers that would cover it."""
        layers, frame_layer = self._viewer.layers, get_layer(frame)
        covering_layers = layers[layers.index(frame_layer) + 1 :] if frame_layer in layers else layers
        for layer in covering_layers:
            if layer in self._layer_sources and (frame_layer is None or layer.blending != "additive"):
                layer.visible = False
        if not isinstance(frame, LayerFrame):
            return
        frame.layer.visible = True
        if frame.index and self._get_slider_frame(frame.layer).index != frame.index:
            first_axis = self._viewer.dims.ndim - frame.layer.ndim
            position = frame.layer.data_to_world((*frame.index, 0, 0))[:-2]
            self._is_moving_sliders = True
            try:
                self._viewer.dims.set_point(range(first_axis, first_axis + len(position)), position)
            finally:
                self._is_moving_sliders = False

    def _on_task_failed(self, error: BaseException) -> None:
        """Replace the advice that names command-line options with its equivalent in the window."""
        if isinstance(error, AmbiguousAxisError) and self._import_path is not None:
            self._needs_y_axis = True
            text = (
                f"{self._import_path.name}: its photos do not show which edge y counts from. Choose it above."
            )
            self._session.status.show_status(text, is_error=True)
        elif "--images" in str(error):
            lines = [str(error), "In this window: open the photos' directory, then import again."]
            self._session.status.show_lines(lines, is_error=True)

    def _show_import(self, outcome: tuple[DirectoryListing, Dataset, ImportResult]) -> None:
        listing, dataset, result = outcome
        self.show_listing(listing)
        first_name = listing.project.get_photo_name(dataset.photos[0].path)
        frames = (frame for frame in self._navigation.frames if frame.name == first_name)
        self._navigation.open_frame(next(frames, self._navigation.frame))
        self._session.history.push_edits(result.edits)
        lines = [*result.messages, *listing.messages]
        self._session.status.show_lines(lines, is_error=result.has_warnings or bool(listing.messages))

    def _adopt_layer(self, layer: Layer) -> None:
        self._seen_layers.add(layer)
        if not isinstance(layer, Image) or is_managed_layer(layer):
            return
        path = get_source_path(layer)
        with self._session.status.catch_errors():
            if path is not None and is_directory(path):
                # napari stacks a directory's files, so a photo is only an index that a new file shifts.
                self.open_directory(path)
                layer.visible = False
                return
            project = self._find_project(layer, path)
            self._layer_sources[layer] = _list_layer(project, layer)
            layer.events.data.connect(self._on_layer_data_changed)
            for name in _TRANSFORM_EVENTS:
                getattr(layer.events, name).connect(self._on_layer_transformed)
            if path is not None and (messages := [*project.refresh(), *relink_records(project)]):
                self._session.status.show_lines(messages, is_error=True)
            self._open_layer(layer)

    def _find_project(self, layer: Image, path: Path | None) -> Project:
        project = (
            open_directory_project(path.parent) if path else find_layer_project(compute_content_name(layer))
        )
        if project is None:
            project = self._fileless_project = self._fileless_project or create_layer_project()
        return self._projects_by_store.setdefault(project.store, project)

    def _open_layer(self, layer: Image) -> None:
        self._open_frame(self._layer_sources[layer].project, self._get_slider_frame(layer))

    def _get_slider_frame(self, layer: Image) -> LayerFrame:
        frames = self._layer_sources[layer].frames
        max_index = cast(LayerFrame, frames[-1]).index
        position = np.round(layer.world_to_data(self._viewer.dims.point))[: len(max_index)].astype(int)
        index = np.ravel_multi_index(tuple(position), np.add(max_index, 1), "clip") if max_index else 0
        return cast(LayerFrame, frames[int(index)])

    def _open_frame(self, project: Project, frame: FrameSource) -> None:
        sources: list[DirectoryListing | _LayerSource] = [self._listing] if self._listing else []
        sources += self._layer_sources.values()
        groups = [source.frames for source in sources if source.project is project]
        # The channels of one file share their keys. Those of the chosen layer come last, and so take effect.
        groups += [frames for frames in groups if get_layer(frames[0]) is get_layer(frame)]
        is_new_project = project is not self._navigation.project
        self._navigation.set_frames(project, merge_frame_lists(groups), frame)
        if is_new_project:
            # A directory's stored model replaces the active model; that of a single image does not.
            active_model = self._session.active_model.model
            load_model = active_model is None or get_layer(frame) is None
            self._project_loader.submit(partial(_load_project, project, load_model, active_model))

    def _on_project_loaded(self, loaded: _LoadedModel | None) -> None:
        if loaded and self._session.active_model.model is loaded.previous:
            self._session.active_model.set_model(loaded.model, loaded.path)
        self._session.notify_changed()

    def _on_layer_inserted(self, event: Any) -> None:
        if self._is_tracking_layers:
            self._adopt_layer(event.value)

    def _on_layer_transformed(self) -> None:
        self._session.notify_changed()

    def _on_layer_data_changed(self, event: Any) -> None:
        layer = event.source
        if layer in self._layer_sources:
            project = self._layer_sources[layer].project
            self._layer_sources[layer] = _list_layer(project, layer)
            if get_layer(self._navigation.frame) is layer:
                self._open_layer(layer)

    def _on_layer_removed(self, event: Any) -> None:
        if self._layer_sources.pop(event.value, None) is None:
            return
        project, frame = self._navigation.project, self._navigation.frame
        if project and frame and get_layer(frame) is not event.value:
            self._open_frame(project, frame)
        elif self._layer_sources:
            self._open_layer(next(reversed(self._layer_sources)))
        elif self._listing:
            self._open_frame(self._listing.project, self._listing.frames[0])
        else:
            self._navigation.set_frames(None, FrameList(), None)

    def _on_layer_selected(self, event: Any) -> None:
        if event.value in self._layer_sources and get_layer(self._navigation.frame) is not event.value:
            self._open_layer(event.value)

    def _on_slider_moved(self) -> None:
        frame = self._navigation.frame
        is_stack = isinstance(frame, LayerFrame) and bool(frame.index)
        if is_stack and (layer := get_layer(frame)) in self._layer_sources and not self._is_moving_sliders:
            self._navigation.open_frame(self._get_slider_frame(layer))


def _list_layer(project: Project, layer: Image) -> _LayerSource:
    frames = list_layer_frames(project, layer)
    project.clips.register_clips(list_layer_clips(frames))
    return _LayerSource(project, FrameList(frames))


def _load_project(project: Project, with_model: bool, active_model: "Model | None") -> _LoadedModel | None:
    project.refresh()
    if not (with_model and project.model_path.is_file()):
        return None
    from shapefinder.io.serialization.model_file import load_model

    return _LoadedModel(load_model(project.model_path), project.model_path, active_model)
