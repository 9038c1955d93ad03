"""Exports that take the frames of clips one at a time, so that no frame's specimens stay in memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

from shapefinder.analysis.tracks.kinematics import TrackRecorder
from shapefinder.analysis.tracks.tables import KinematicsTable
from shapefinder.core.data.clip import ClipKey, locate_photo, sort_photos_by_clip
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.progress import Progress, Steps, run_to_completion
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_count
from shapefinder.io.annotations import (
    check_photo_shapes,
    prepare_for_export,
    resolve_output_path,
    write_annotations,
    write_export,
)
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.deeplabcut_tracks import TrackTable
from shapefinder.io.formats.exchange import Export
from shapefinder.io.formats.registry import FileFormat
from shapefinder.io.formats.results_table_writer import ShapeCells, compute_shape_cells
from shapefinder.io.scales import ScaleTable
from shapefinder.workflows.export_formats import STREAMED_FORMAT_NAMES, get_export_format
from shapefinder.workflows.scales import resolve_dataset_scales

_CHUNK_FRAME_COUNT = 32
"""The frames that are prepared together. Their specimens vote on which side is the mirrored one."""


class _FrameWriter(Protocol):
    def add_photo(self, photo: Photo) -> None: ...

    def finish(self) -> Export: ...


class _PathPlot:
    def __init__(self, path: Path, scheme: Scheme) -> None:
        self._path, self._recorder = path, TrackRecorder(scheme)

    def add_photo(self, photo: Photo) -> None:
        self._recorder.add_photo(photo, dict.fromkeys(photo.specimens))  # A path needs no midline.

    def finish(self) -> Export:
        from shapefinder.analysis.tracks.paths import render_paths

        tracks = [track.motion for track in self._recorder.finish()]
        return Export([(self._path, render_paths(tracks, self._path.suffix[1:].lower()))])


class _Output:
    """One output in one of `STREAMED_FORMAT_NAMES`. `cleanup` receives what discards its temporary files."""

    def __init__(self, path: PathName, file_format: FileFormat, scheme: Scheme, cleanup: ExitStack) -> None:
        self._path = path
        self._writer: _FrameWriter | KinematicsTable
        target = resolve_output_path(path)
        if file_format.name == "video":
            from shapefinder.io.formats.overlay_video import OverlayVideo

            self._writer = video = OverlayVideo(target)
            cleanup.callback(video.close)
        elif file_format.name == "table":
            self._writer = KinematicsTable(target, scheme)
        else:
            self._writer = (_PathPlot if file_format.name == "paths" else TrackTable)(target, scheme)

    def add_photos(self, dataset: Dataset, is_partial: bool) -> Steps[None]:
        """Add the photos of a dataset from `prepare_for_export`, which are in the order of their clips."""
        writer = self._writer
        with add_path_to_errors(self._path):
            shape_cells: ShapeCells = {}
            if isinstance(writer, KinematicsTable):
                shape_cells = compute_shape_cells(dataset, is_partial)
            for index, photo in enumerate(dataset.photos):
                yield Progress("Writing", index / len(dataset.photos))
                if isinstance(writer, KinematicsTable):
                    writer.add_photo(photo, shape_cells)
                else:
                    writer.add_photo(photo)

    def write(self, inputs: Sequence[Path]) -> list[str]:
        with add_path_to_errors(self._path):
            return write_export(self._writer.finish(), self._path, inputs)


def write_clips(dataset: Dataset, path: PathName, file_format: FileFormat) -> Steps[list[str]]:
    """Write a whole dataset in one of `STREAMED_FORMAT_NAMES`, and return the lines for the user."""
    with add_path_to_errors(path):
        check_photo_shapes(dataset, file_format)
    prepared = prepare_for_export(replace(dataset, photos=tuple(sort_photos_by_clip(dataset.photos))))
    with ExitStack() as cleanup:
        output = _Output(path, file_format, dataset.scheme, cleanup)
        yield from output.add_photos(prepared, is_partial=False)
        return output.write(dataset.input_paths)


class TrackExporter:
    """Writes the results of a tracking run as they come. Use it as a context manager.

    The formats of `STREAMED_FORMAT_NAMES` are collected on disk; any other keeps all specimens in memory.
    No output appears before `finish`.

    Parameters
    ----------
    paths : sequence of path
        The outputs. Each one's extension selects its format.
    scheme : Scheme
    format_name : str, optional
        The format to use instead.
    scales : Scale or ScaleTable, optional
        Overrides the specimens' scales.
    templates : Dataset, optional
        One frame of each clip with one specimen, whose attributes and scale all the clip's specimens get.
    """

    def __init__(
        self,
        paths: Sequence[PathName],
        scheme: Scheme,
        format_name: str | None = None,
        scales: Scale | ScaleTable | None = None,
        templates: Dataset | None = None,
    ) -> None:
        self._scheme, self._scales, self._cleanup = scheme, scales, ExitStack()
        self._templates: dict[ClipKey, Specimen] = {
            locate_photo(photo)[0]: specimen
            for photo, specimen in (templates.specimens() if templates else ())
        }
        self._inputs = dict.fromkeys(templates.input_paths if templates else ())
        formats = [(path, get_export_format(path, format_name)) for path in paths]
        self._outputs = [
            _Output(path, file_format, scheme, self._cleanup)
            for path, file_format in formats
            if file_format.name in STREAMED_FORMAT_NAMES
        ]
        self._other_outputs = [
            (path, item.name) for path, item in formats if item.name not in STREAMED_FORMAT_NAMES
        ]
        self._chunk: list[Photo] = []
        self._kept_photos: list[Photo] = []
        self._messages: dict[str, None] = {}
        self._frame_count = self._specimen_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def add(self, photo: Photo) -> None:
        """Add the next frame. A clip's frames come together and in order."""
        if template := self._templates.get(locate_photo(photo)[0]):
            specimens = (
                replace(item, attributes={**item.attributes, **template.attributes}).with_scale(
                    template.get_scale() or item.get_scale()
                )
                for item in photo.specimens
            )
            photo = replace(photo, specimens=tuple(specimens))
        self._chunk.append(photo)
        self._inputs[photo.path] = None
        self._frame_count += 1
        if len(self._chunk) == _CHUNK_FRAME_COUNT:
            self._write_chunk()

    def finish(self) -> Steps[list[str]]:
        """Write the outputs, unless no frame was added, and return the lines for the user."""
        if not self._frame_count:
            return []
        yield Progress("Writing", 0)
        self._write_chunk()
        lines = [f"{format_count(self._specimen_count, 'position')}, not reviewed."]
        for output in self._outputs:
            lines += output.write([*self._inputs])
        dataset = Dataset(tuple(self._kept_photos), self._scheme, files=(*self._inputs,))
        for path, format_name in self._other_outputs:
            lines += write_annotations(dataset, path, format_name)
        return list(dict.fromkeys([*lines, *self._messages]))

    def _write_chunk(self) -> None:
        dataset, messages = resolve_dataset_scales(Dataset(tuple(self._chunk), self._scheme), self._scales)
        dataset = prepare_for_export(dataset)
        self._chunk.clear()
        if len(self._messages) < MAX_LISTED_ITEMS:
            self._messages |= dict.fromkeys(messages)
        self._specimen_count += dataset.specimen_count
        for output in self._outputs:
            run_to_completion(output.add_photos(dataset, is_partial=True))
        if self._other_outputs:
            self._kept_photos += dataset.photos
