"""The workflows applied to an open project. Each imports its heavy modules only once it runs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.boxes import Box
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.io import atomic
from shapefinder.project.dataset import (
    MAX_LOADED_PREDICTIONS,
    build_dataset,
    build_training_dataset,
    check_analysis_size,
    count_clip_predictions,
    iterate_datasets,
)
from shapefinder.project.frames import edit_record, list_visible_entries
from shapefinder.project.importing import adopt_scheme
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.relinking import relink_records
from shapefinder.project.store import Project
from shapefinder.workflows.clip_export import TrackExporter
from shapefinder.workflows.export import run_export
from shapefinder.workflows.export_formats import STREAMED_FORMAT_NAMES, get_export_format

if TYPE_CHECKING:
    from shapefinder.analysis.evaluation import Evaluation
    from shapefinder.analysis.shapes import ShapeAnalysis
    from shapefinder.core.models.model import Model
    from shapefinder.workflows.detect import Batch

MIN_SAVED_SCORE = 0.1
"""A project keeps detections down to this score, so that lowering the threshold needs no new run."""


@dataclass(frozen=True, eq=False)
class ProjectAnalysis:
    """A shape `analysis`, and the frame and record of each of its `specimens`, in its order."""

    analysis: "ShapeAnalysis"
    specimens: Sequence[tuple[FrameSource, SpecimenRecord]]


def train_project(
    project: Project, frames: Sequence[FrameSource], parameters: Parameters, previous: "Model | None" = None
) -> Steps["Model"]:
    """Run `run_training` on all saved work, and then replace the project's model.

    `frames` are the open frames, which supply the pixels of images that have no file.
    """
    yield Progress("Getting ready", 0)
    from shapefinder.io.serialization.model_file import save_model
    from shapefinder.workflows.train import run_training

    model = yield from run_training(build_training_dataset(project, frames), parameters, previous)
    yield Progress("Saving", 1)  # The last opportunity to cancel.
    project.commit()
    save_model(model, project.model_path)
    return model


def evaluate_project(
    project: Project, frames: Sequence[FrameSource], parameters: Parameters, learning_curve: bool
) -> Steps[list[str]]:
    """Cross-validate on all saved work, write the project's report, and return its summary."""
    yield Progress("Getting ready", 0)
    from shapefinder.analysis.report import write_report
    from shapefinder.workflows.evaluate import run_evaluation

    dataset = build_training_dataset(project, frames)
    evaluation = yield from run_evaluation(dataset, parameters, learning_curve=learning_curve)
    yield Progress("Writing the report", 1)
    project.commit()
    write_report(evaluation, project.report_path)
    return evaluation.summary()


def detect_in_project(
    project: Project, frames: Sequence[FrameSource], model: "Model", search: Search, region: Box | None = None
) -> Steps["Batch"]:
    """Run `run_detection` and save each frame's predictions as they come, so that cancelling keeps them."""
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.detect import run_detection

    prepare_project(project, model)

    def save(frame: FrameSource, detections: Sequence[Detection]) -> None:
        detections = convert_to_project_scheme(project, model, detections)
        edit_record(
            project, frame, partial(ImageRecord.with_predictions, detections=detections, region=region)
        )

    return (yield from run_detection(model, frames, search, region=region, save=save))


def prepare_project(project: Project, model: "Model") -> None:
    """Bring the project's records up to date, and give it the scheme of `model`, before a run."""
    project.refresh()
    relink_records(project)
    if model.has_landmarks or model.scheme.curves:
        adopt_scheme(project, model.scheme, "The model")


def convert_to_project_scheme(
    project: Project, model: "Model", detections: Sequence[Detection]
) -> Sequence[Detection]:
    """Drop an outline model's evenly spaced points if the project has landmarks, which they are not."""
    if model.has_landmarks or not project.scheme.names:
        return detections
    return [replace(detection, landmarks=None, uncertainty=None) for detection in detections]


def export_project(
    project: Project,
    frames: Sequence[FrameSource],
    path: Path,
    format_name: str | None = None,
    *,
    min_score: float = Search.min_score,
    reviewed_only: bool = False,
) -> Steps[list[str]]:
    """Run `run_export` on `build_dataset` of `frames`. Return the messages of both."""
    yield Progress("Writing", 0)
    is_streamed = get_export_format(path, format_name).name in STREAMED_FORMAT_NAMES
    if is_streamed and count_clip_predictions(project, frames) > MAX_LOADED_PREDICTIONS:
        return (yield from _export_in_chunks(project, frames, path, format_name, min_score, reviewed_only))
    dataset = build_dataset(project, frames, min_score=min_score, reviewed_only=reviewed_only)
    if not dataset.specimen_count:
        raise ShapefinderError(" ".join(["There is no specimen to export.", *dataset.notes]))
    with _collect_warnings(atomic.logger) as backup_notices:
        messages = yield from run_export(dataset, [path], format_name)
    return [*messages, *backup_notices, *dataset.notes]


def analyse_project(
    project: Project,
    frames: Sequence[FrameSource],
    min_score: float = Search.min_score,
    settings: ShapeSettings = ShapeSettings(),  # noqa: B008 - frozen
    evaluation: "Evaluation | None" = None,
) -> Steps[ProjectAnalysis]:
    """Run `run_analysis` on the specimens of `frames` that an export at `min_score` would hold."""
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.analyse import run_analysis

    check_analysis_size(project, frames)
    dataset = build_dataset(project, frames, min_score=min_score)
    analysis = yield from run_analysis(replace(dataset, source=None), settings, evaluation=evaluation)
    if not len(analysis.prior.modes):
        raise ShapefinderError("All specimens have the same shape.")
    entries = {
        (frame, entry.specimen.id): entry for frame, entry in list_visible_entries(project, frames, min_score)
    }
    rows = [(photo.source, specimen.id) for photo, specimen in analysis.rows]
    return ProjectAnalysis(
        analysis, [(frame, entries[frame, specimen_id]) for frame, specimen_id in rows if frame]
    )


def evaluate_project_specimens(project: Project, frames: Sequence[FrameSource]) -> Steps["Evaluation"]:
    """Run `evaluate_manual_specimens` on all saved work, for the `evaluation` of `analyse_project`."""
    yield Progress("Getting ready", 0)
    from shapefinder.workflows.analyse import evaluate_manual_specimens

    return (yield from evaluate_manual_specimens(build_training_dataset(project, frames)))


def export_analysis(
    analysis: "ShapeAnalysis", path: Path, figures: Sequence[str] = (), components: tuple[int, int] = (0, 1)
) -> Steps[list[str]]:
    """Run `write_shape_analysis`, and return messages that say what was written."""
    yield Progress("Writing", 0)
    from shapefinder.analysis.shape_report.writing import write_shape_analysis

    with _collect_warnings(atomic.logger) as backup_notices:
        write_shape_analysis(analysis, path, figures, components)
    return [f"Wrote {path}", *backup_notices]


def _export_in_chunks(
    project: Project,
    frames: Sequence[FrameSource],
    path: Path,
    format_name: str | None,
    min_score: float,
    reviewed_only: bool,
) -> Steps[list[str]]:
    notes = [*project.refresh(), *relink_records(project)]
    with (
        _collect_warnings(atomic.logger) as backup_notices,
        TrackExporter([path], project.scheme, format_name) as exporter,
    ):
        frame_count = 0
        for dataset in iterate_datasets(project, frames, min_score, reviewed_only):
            for photo in dataset.photos:
                yield Progress("Writing", frame_count / len(frames))
                exporter.add(photo)
                frame_count += 1
        messages = yield from exporter.finish()
    return [*messages, *backup_notices, *notes]


@contextmanager
def _collect_warnings(logger: logging.Logger) -> Iterator[list[str]]:
    """Provide a list that receives the messages of the logger's warnings."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return True

    logger.addFilter(collect)
    try:
        yield messages
    finally:
        logger.removeFilter(collect)
