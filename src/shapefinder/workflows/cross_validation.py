"""Held-out evaluation: cross-validation, a separate test set, and learning curves."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from shapefinder.analysis.evaluation import Evaluation, LearningCurvePoint
from shapefinder.analysis.scoring import Match, compute_scores, match_detections
from shapefinder.core.data.parameters import DEFAULT_FOLD_COUNT, MIN_SPECIMEN_COUNT, Parameters, Search
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.inference.photo_search import search_photo
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import map_in_parallel, rescale_progress
from shapefinder.core.runtime.progress import Steps, run_to_completion
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.core.training.backbone_source import BackboneSource
from shapefinder.core.training.model_training import train_steps
from shapefinder.io.backbone_weights import attach_backbone, fetch_backbone

_AVERAGE_PRECISION_MIN_SCORE = 0.01
_LEARNING_CURVE_FRACTIONS = (0.25, 0.5)
_TRAINING_PROGRESS_FRACTION = 0.85

_Split = tuple[list[AnnotatedImage], list[AnnotatedImage]]
"""Training images and held-out images."""


def evaluate_steps(
    examples: Sequence[AnnotatedImage],
    scheme: Scheme = Scheme(),
    parameters: Parameters = Parameters(),
    search: Search = Search(),
    folds: int = DEFAULT_FOLD_COUNT,
    learning_curve: bool = True,
    test: Sequence[AnnotatedImage] | None = None,
) -> Steps[Evaluation]:
    """Train on `examples` and test on `test`; without that, cross-validate over whole images.

    With `learning_curve`, this is repeated with a quarter and a half of the training specimens.
    """
    rng = np.random.default_rng(parameters.seed)
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    if test is None:
        splits = _split_into_folds(shuffled, folds)
        method = f"{len(splits)}-fold cross-validation over {format_count(len(examples), 'image')}"
    else:
        test = _align_test_set(test, _list_categories(examples), _list_landmark_counts(examples))
        splits, method = [(shuffled, test)], f"Held-out test on {format_count(len(test), 'image')}"
    min_count = min(_count_specimens(training) for training, _ in splits)
    fractions = [
        fraction
        for fraction in _LEARNING_CURVE_FRACTIONS
        if learning_curve and fraction * min_count >= MIN_SPECIMEN_COUNT
    ]
    fractions.append(1.0)

    # Shared, so that missing weights are requested and reported once, and all folds use the same features.
    backbone_source = BackboneSource(fetch_backbone)
    curve, run_index, run_count = [], 0, len(fractions) * len(splits)
    for fraction in fractions:
        matches: list[Match] = []
        subsets = [
            _take_specimens(training, round(fraction * _count_specimens(training))) for training, _ in splits
        ]
        for subset, (_, held_out) in zip(subsets, splits, strict=True):
            run = _train_and_test(subset, held_out, scheme, parameters, search, backbone_source)
            matches += yield from rescale_progress(
                run, run_index / run_count, (run_index + 1) / run_count, "Training"
            )
            run_index += 1
        mean_count = float(np.mean([_count_specimens(subset) for subset in subsets]))
        curve.append(LearningCurvePoint(mean_count, compute_scores(matches, search.min_score)))
    return Evaluation(
        method, scheme, search.min_score, tuple(matches), tuple(curve) if len(curve) > 1 else ()
    )


def evaluate_model_steps(
    model: Model, test: Sequence[AnnotatedImage], search: Search = Search()
) -> Steps[Evaluation]:
    """Test a trained model on `test`, which must not hold any of its training images."""
    test = _align_test_set(test, set(model.categories), {len(model.scheme.names)} - {0})
    model = yield from attach_backbone(model)
    matches = yield from _test_model(model, test, search)
    method = f"A saved model on {format_count(len(test), 'image')}"
    return Evaluation(method, model.scheme, search.min_score, tuple(matches))


def _list_specimens(examples: Iterable[AnnotatedImage]) -> list[Specimen]:
    return [specimen for example in examples for specimen in example.specimens if not specimen.ignored]


def _count_specimens(examples: Iterable[AnnotatedImage]) -> int:
    return len(_list_specimens(examples))


def _list_categories(examples: Iterable[AnnotatedImage]) -> set[str]:
    return {specimen.category for specimen in _list_specimens(examples)}


def _list_landmark_counts(examples: Iterable[AnnotatedImage]) -> set[int]:
    return {
        len(specimen.landmarks) for specimen in _list_specimens(examples) if specimen.landmarks is not None
    }


def _align_test_set(
    test: Sequence[AnnotatedImage], categories: set[str], landmark_counts: set[int]
) -> list[AnnotatedImage]:
    """Check `test` against a model's `categories` and `landmark_counts`, and rename a sole category."""
    test_categories = _list_categories(test)
    if not test_categories:
        raise ShapefinderError("there is no specimen to test on")
    if landmark_counts and (unexpected := _list_landmark_counts(test) - landmark_counts):
        raise ShapefinderError(
            f"the test specimens have {min(unexpected)} landmarks, and the model {min(landmark_counts)}"
        )
    # A single category needs no name, and many formats give it none.
    if len(test_categories) == len(categories) == 1:
        rename = partial(replace, category=min(categories))
        return [replace(example, specimens=tuple(map(rename, example.specimens))) for example in test]
    if categories and not test_categories & categories:
        test_names, model_names = (
            format_truncated_list(sorted(names)) for names in (test_categories, categories)
        )
        raise ShapefinderError(f"the test specimens are {test_names}, and the model finds {model_names}")
    return list(test)


def _split_into_folds(examples: Sequence[AnnotatedImage], fold_count: int) -> list[_Split]:
    """Split by image, since the specimens of one image share its lighting and background."""
    annotated_count = sum(bool(_count_specimens([example])) for example in examples)
    if fold_count < 2:
        raise ShapefinderError(f"cross-validation needs at least 2 folds, not {fold_count}")
    if annotated_count < 2:
        raise ShapefinderError(
            f"cross-validation needs specimens in at least 2 images, not {annotated_count}"
        )
    groups = _group_consecutive_frames(examples, max(annotated_count // fold_count, 1))
    fold_count = min(fold_count, sum(bool(_count_specimens(group)) for group in groups))
    # Round-robin assignment in descending order of specimen count balances the folds.
    groups.sort(key=lambda group: -_count_specimens(group))
    folds = [list(chain.from_iterable(groups[index::fold_count])) for index in range(fold_count)]
    splits = [([example for example in examples if example not in fold], fold) for fold in folds]
    if (min_count := min(_count_specimens(training) for training, _ in splits)) < MIN_SPECIMEN_COUNT:
        raise ShapefinderError(f"too few examples to cross-validate: a fold would train on {min_count}")
    return splits


def _group_consecutive_frames(examples: Sequence[AnnotatedImage], size: int) -> list[list[AnnotatedImage]]:
    """Put each photo in its own group, and a stack's frames in runs of `size` annotated frames.

    Neighbouring frames of a clip are so alike that holding out one alone would overestimate accuracy.
    """
    groups = [[example] for example in examples if example.source.frame is None]
    stacks: defaultdict[Path | str, list[AnnotatedImage]] = defaultdict(list)
    for example in examples:
        if example.source.frame is not None:
            stacks[example.source.path or example.source.name].append(example)
    for frames in stacks.values():
        runs: defaultdict[int, list[AnnotatedImage]] = defaultdict(list)
        annotated_count = 0
        for example in sorted(frames, key=lambda example: example.source.frame or 0):
            runs[annotated_count // size].append(example)
            annotated_count += bool(_count_specimens([example]))
        groups += runs.values()
    return groups


def _take_specimens(examples: Iterable[AnnotatedImage], count: int) -> list[AnnotatedImage]:
    """Return the images of the first `count` specimens, with further ones ignored, and the empty images."""
    subset = []
    for example in examples:
        if count > 0 or not _count_specimens([example]):
            specimens = []
            for specimen in example.specimens:
                specimens.append(specimen if count > 0 else replace(specimen, ignored=True))
                count -= not specimen.ignored
            subset.append(replace(example, specimens=tuple(specimens)))
    return subset


def _train_and_test(
    training: Sequence[AnnotatedImage],
    test: Sequence[AnnotatedImage],
    scheme: Scheme,
    parameters: Parameters,
    search: Search,
    backbone_source: BackboneSource,
) -> Steps[list[Match]]:
    model = yield from rescale_progress(
        train_steps(training, scheme, parameters, fetch_backbone=backbone_source.fetch),
        0,
        _TRAINING_PROGRESS_FRACTION,
    )
    return (yield from rescale_progress(_test_model(model, test, search), _TRAINING_PROGRESS_FRACTION, 1))


def _test_model(model: Model, test: Sequence[AnnotatedImage], search: Search) -> Steps[list[Match]]:
    search = replace(search, min_score=min(search.min_score, _AVERAGE_PRECISION_MIN_SCORE))
    with threadpool_limits(1):
        work = map_in_parallel(partial(_test_image, model, search), test, report_progress=True)
        matches_by_image = yield from rescale_progress(work, 0, 1, "Testing")
    return [match for matches in matches_by_image for match in matches]


def _test_image(model: Model, search: Search, example: AnnotatedImage) -> list[Match]:
    detections = run_to_completion(search_photo(model, example.source.load(), search, threads=1))
    return match_detections(example, detections)
