"""Analyses of several digitisations of one individual: repeats, predictions and arching series."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from shapefinder.analysis.statistics.alignment import (
    ArchingModel,
    align_shapes_steps,
    convert_from_xy,
    select_point_indices,
)
from shapefinder.analysis.statistics.arching import estimate_arching_vector
from shapefinder.analysis.statistics.quality import (
    PredictionError,
    Repeatability,
    compute_prediction_error,
    compute_repeatability,
)
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.analysis.statistics.variables import Factor, get_variable_values
from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list, normalize_name
from shapefinder.io.discovery import get_image_stem
from shapefinder.io.formats.naming import list_specimen_ids
from shapefinder.io.formats.shape_matrix import build_shape_matrix

PredictionPair = tuple[Specimen, Specimen]
"""A manual specimen, and its detection by a model that was not trained on it."""


def group_individuals(name: str, specimens: Sequence[Specimen], constant_names: Sequence[str]) -> Factor:
    """Return the factor of individuals, in order of first appearance.

    Parameters
    ----------
    name : str
        The variable that identifies the individual. A specimen without a value is an individual by itself.
    specimens : sequence of Specimen
    constant_names : sequence of str
        Variables that must be equal among the digitisations of an individual.
    """
    values = get_variable_values(name, specimens)
    codes: dict[str | int, int] = {}
    specimen_codes = [codes.setdefault(value or index, len(codes)) for index, value in enumerate(values)]
    for constant_name in constant_names:
        first_values: dict[int, str] = {}
        rows = zip(specimen_codes, values, get_variable_values(constant_name, specimens), strict=True)
        for code, individual, value in rows:
            if first_values.setdefault(code, value) != value:
                raise ShapefinderError(
                    f"{name} {individual!r} has both {first_values[code]!r} and {value!r} as its "
                    f"{constant_name}, so it is not one individual"
                )
    return Factor(name, tuple(map(str, codes)), np.array(specimen_codes))


def match_repeats(dataset: Dataset, repeats: Sequence[Dataset]) -> tuple[list[list[Specimen]], list[str]]:
    """Pair each specimen of `repeats` with that of `dataset` on the same image, or else with the same ID.

    Returns
    -------
    replicates : list of list of Specimen
        The digitisations of each repeated specimen.
    notes : list of str
        Lines that name the unmatched repeats.
    """
    datasets = [dataset, *(repeat.reorder_landmarks(dataset.scheme) for repeat in repeats)]
    image_counts = [Counter(_get_image_key(photo) for photo, _ in other.specimens()) for other in datasets]
    has_image_names = all(stem for counts in image_counts for stem, _ in counts)
    replicates: dict[object, list[Specimen]] = {}
    notes = []
    for dataset_index, other in enumerate(datasets):
        unmatched = []
        for (photo, specimen), specimen_id in zip(other.specimens(), list_specimen_ids(other), strict=True):
            image = _get_image_key(photo) if has_image_names else None
            is_unique = image is not None and all(counts[image] <= 1 for counts in image_counts)
            key = (image, "" if is_unique else normalize_name(specimen_id))
            if dataset_index == 0 or key in replicates:
                replicates.setdefault(key, []).append(specimen)
            else:
                unmatched.append(photo.label if is_unique else specimen_id)
        if unmatched:
            notes.append(
                f"No analysed specimen matches {format_count(len(unmatched), 'repeat')}: "
                f"{format_truncated_list(unmatched)}."
            )
    return [specimens for specimens in replicates.values() if len(specimens) > 1], notes


def measure_repeatability_steps(
    replicates: Sequence[Sequence[Specimen]],
    scheme: Scheme,
    settings: ShapeSettings,
    arching_model: ArchingModel,
) -> Steps[Repeatability]:
    """Align each individual's digitisations in `replicates` as the study is aligned, and compare them."""
    if len(replicates) < 2:
        raise ShapefinderError(f"repeatability needs at least 2 repeated specimens, not {len(replicates)}")
    shapes, codes = yield from _align_replicates(replicates, scheme, settings, arching_model)
    return compute_repeatability(shapes, Factor.from_values("individual", list(map(str, codes))))


def measure_prediction_error_steps(
    pairs: Sequence[PredictionPair], scheme: Scheme, settings: ShapeSettings, arching_model: ArchingModel
) -> Steps[PredictionError]:
    """Align the manual and predicted specimens as the study is aligned, and compare them."""
    if len(pairs) < 2:
        raise ShapefinderError(f"prediction error needs at least 2 detected specimens, not {len(pairs)}")
    # An outline model returns evenly spaced points as landmarks, which have no manual counterpart.
    comparable_pairs = [
        (manual, replace(predicted, landmarks=None) if manual.landmarks is None else predicted)
        for manual, predicted in pairs
    ]
    shapes, codes = yield from _align_replicates(comparable_pairs, scheme, settings, arching_model)
    paired_shapes = shapes[np.bincount(codes)[codes] == 2]
    return compute_prediction_error(paired_shapes[::2], paired_shapes[1::2])


def build_arching_model(series: Sequence[Dataset], scheme: Scheme, settings: ShapeSettings) -> ArchingModel:
    """Return the arching model of `series`, each of which holds one fish in several postures."""
    postures = []
    for dataset in series:
        if all(specimen.landmarks is None for _, specimen in dataset.specimens()):
            raise dataset.make_error("an arching series needs landmarks, and has none")
        dataset = dataset.reorder_landmarks(scheme)
        landmark_count = dataset.stack_landmarks().shape[1]
        if scheme.names and landmark_count != len(scheme.names):
            raise dataset.make_error(f"has {landmark_count} landmarks; expected {len(scheme.names)}")
        xy = build_shape_matrix(replace(dataset, scheme=scheme)).xy
        points = convert_from_xy(xy[:, select_point_indices(settings, xy.shape[1])])
        postures.append(points[~np.isnan(points).any(axis=(1, 2))])
    return partial(estimate_arching_vector, series=postures)


def _get_image_key(photo: Photo) -> tuple[str, int | None]:
    return normalize_name(get_image_stem(photo.path)), photo.frame


def _align_replicates(
    replicates: Sequence[Sequence[Specimen]],
    scheme: Scheme,
    settings: ShapeSettings,
    arching_model: ArchingModel,
) -> Steps[tuple[Array, Array]]:
    """Return the (n, k, 2) shapes that have no imputed point, and the (n,) index of each in `replicates`."""
    specimens = tuple(
        replace(specimen, id=f"{code}_{number}")
        for code, digitisations in enumerate(replicates)
        for number, specimen in enumerate(digitisations)
    )
    dataset = Dataset((Photo(Path(), UNKNOWN_SHAPE, specimens),), scheme)
    aligned = yield from align_shapes_steps(dataset, settings, arching_model)
    codes = np.array([int(specimen.id.partition("_")[0]) for specimen in aligned.specimens])
    is_complete = ~aligned.is_imputed.any(axis=1)
    return aligned.coordinates[is_complete], codes[is_complete]
