"""The shape analysis workflow."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from shapefinder.analysis.evaluation import Evaluation
from shapefinder.analysis.landmark_outliers import describe_landmark_outliers
from shapefinder.analysis.scoring import apply_min_score
from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.pipeline import analyse_shapes_steps
from shapefinder.analysis.statistics.replicates import PredictionPair
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.parameters import MIN_SPECIMEN_COUNT
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen, drop_missing_points
from shapefinder.core.morphometrics.semilandmarks import compute_semilandmarks
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.formats.naming import assign_specimen_ids
from shapefinder.io.scales import ScaleTable
from shapefinder.workflows.scales import resolve_dataset_scales

_MIN_POINT_COUNT = 3


def run_analysis(
    dataset: Dataset,
    settings: ShapeSettings = ShapeSettings(),  # noqa: B008 - frozen
    *,
    scales: Scale | ScaleTable | None = None,
    repeats: Sequence[Dataset] = (),
    arching_series: Sequence[Dataset] = (),
    evaluation: Evaluation | None = None,
) -> Steps[ShapeAnalysis]:
    """Analyse the landmarks and semilandmarks, or else the outlines.

    Parameters
    ----------
    dataset : Dataset
        Its specimens' `attributes` are the variables.
    settings : ShapeSettings
    scales : Scale or ScaleTable, optional
        Overrides the specimens' scales.
    repeats, arching_series : sequence of Dataset
        As in `analyse_shapes_steps`.
    evaluation : Evaluation, optional
        Its detections of manual specimens give the out-of-fold error.

    Returns
    -------
    ShapeAnalysis
        Its `notes` name the specimens that were left out, and those whose landmarks look misplaced.
    """
    yield Progress("Analysing shapes", 0)
    dataset.check_landmark_counts()
    dataset, scale_notes = resolve_dataset_scales(assign_specimen_ids(dataset), scales)
    other_files = [file for other in (*repeats, *arching_series) for file in other.files]
    dataset = replace(dataset, files=(*dataset.files, *other_files))
    selected, selection_notes = (dataset, []) if settings.harmonics else _select_points(dataset)
    predictions = None if evaluation is None else _list_prediction_pairs(evaluation)
    with add_path_to_errors(dataset.source) if dataset.source else nullcontext():
        analysis = yield from analyse_shapes_steps(
            selected, settings, repeats=repeats, arching_series=arching_series, predictions=predictions
        )
    notes = [*dataset.notes]
    if dataset.unmatched:
        count = format_count(len(dataset.unmatched), "record")
        notes.append(f"Left out {count} with no photo: {format_truncated_list(dataset.unmatched)}.")
    notes += [*selection_notes, *scale_notes, *analysis.notes]
    if not settings.harmonics:
        notes += describe_landmark_outliers(selected)
    return replace(analysis, notes=tuple(dict.fromkeys(notes)))


def evaluate_manual_specimens(dataset: Dataset) -> Steps[Evaluation]:
    """Cross-validate a default model on the photos that have manual specimens. The photos are read."""
    from shapefinder.workflows.evaluate import run_evaluation

    photos = tuple(
        photo
        for photo in dataset.photos
        if any(
            specimen.review is ReviewStatus.MANUAL and not specimen.ignored for specimen in photo.specimens
        )
    )
    if not photos:
        raise dataset.make_error("cross-validation needs manual specimens, and there are none")
    return (yield from run_evaluation(replace(dataset, photos=photos), learning_curve=False))


def _list_prediction_pairs(evaluation: Evaluation) -> list[PredictionPair]:
    """Accepted predictions are omitted: they are a model's own output, so they would understate its error."""
    return [
        (match.truth, match.detection)
        for match in apply_min_score(evaluation.outcomes, evaluation.min_score)
        if match.truth and match.detection and match.truth.review is ReviewStatus.MANUAL
    ]


def _select_points(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Reduce the dataset to the kind of points that enough specimens have, and note what that omits."""
    specimens = [specimen for _, specimen in dataset.specimens()]
    scheme, notes = dataset.scheme, []

    def has_enough_points(specimen: Specimen) -> bool:
        landmarks = () if specimen.landmarks is None else drop_missing_points(specimen.landmarks)
        return len(landmarks) + sum(map(len, specimen.curves)) >= _MIN_POINT_COUNT

    kept = list(filter(has_enough_points, specimens))
    outlined = [specimen for specimen in specimens if specimen.outline is not None]
    if len(kept) < MIN_SPECIMEN_COUNT <= len(outlined):
        kept, scheme = outlined, Scheme()
    elif len(kept) < MIN_SPECIMEN_COUNT:
        raise dataset.make_error(
            f"shape analysis needs at least {MIN_SPECIMEN_COUNT} specimens with landmarks, curves or "
            f"outlines, and there are {max(len(kept), len(outlined))}"
        )
    elif scheme.curves and _has_undrawn_curve(kept, scheme):
        scheme = replace(scheme, curves=())
        notes.append("Curves are left out until each has been drawn on some specimen.")
    replacements = {
        specimen: replace(specimen, landmarks=None) if kept is outlined else specimen for specimen in kept
    }
    if omitted := [specimen.id for specimen in specimens if specimen not in replacements]:
        count = format_count(len(omitted), "specimen")
        notes.append(f"Left out {count} with too few points: {format_truncated_list(omitted)}.")
    photos = tuple(
        replace(
            photo,
            specimens=tuple(
                replacements[specimen] for specimen in photo.specimens if specimen in replacements
            ),
        )
        for photo in dataset.photos
    )
    return replace(dataset, photos=photos, scheme=scheme), notes


def _has_undrawn_curve(specimens: list[Specimen], scheme: Scheme) -> bool:
    semilandmarks = [compute_semilandmarks(specimen, scheme.curves) for specimen in specimens]
    return bool(np.isnan(semilandmarks).all(axis=0).any())
