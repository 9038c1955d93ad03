"""The evaluation workflow."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from shapefinder.analysis.evaluation import Evaluation
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.parameters import DEFAULT_FOLD_COUNT, Parameters, Search
from shapefinder.core.data.specimen import AnnotatedImage
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.images.fingerprint import match_fingerprints
from shapefinder.workflows.cross_validation import evaluate_model_steps, evaluate_steps
from shapefinder.workflows.detect import select_model_channel
from shapefinder.workflows.train import compute_example_fingerprints, prepare_examples

logger = logging.getLogger(__name__)

_CROSS_VALIDATED_INSTEAD = (
    "These figures are from cross-validation with the model's settings, as no photo was held out from it."
)
_UNKNOWN_TRAINING_SET = (
    "This model does not record its training images. If they are among these, the figures are too good."
)


def run_evaluation(
    dataset: Dataset,
    parameters: Parameters = Parameters(),
    search: Search = Search(),
    *,
    test: Dataset | None = None,
    model: Model | None = None,
    folds: int = DEFAULT_FOLD_COUNT,
    learning_curve: bool = True,
    channel: int | None = None,
) -> Steps[Evaluation]:
    """Measure accuracy on images that the model under test was not trained on.

    Parameters
    ----------
    dataset : Dataset
        The annotations to cross-validate on.
    parameters : Parameters
    search : Search
    test : Dataset, optional
        Instead of cross-validating, train on `dataset` and test on this.
    model : Model, optional
        Instead of training, test this model on `dataset`. If it was trained on all of `dataset`, its
        parameters are cross-validated instead.
    folds : int
        The number of cross-validation folds.
    learning_curve : bool
        Whether to also train on a half and a quarter of the specimens.
    channel : int, optional
        The only channel to read from the image files. By default, that of `model`.

    Returns
    -------
    Evaluation
        Its `notes` name the test images that were left out because they were trained on.
    """
    if model is not None:
        return (yield from _evaluate_saved_model(model, dataset, search, folds, channel))
    examples = prepare_examples(dataset, channel)
    if test is None:
        return (
            yield from evaluate_steps(examples, dataset.scheme, parameters, search, folds, learning_curve)
        )
    fingerprints = yield from rescale_progress(compute_example_fingerprints(examples), 0, 0)
    test_examples = prepare_examples(test.reorder_landmarks(dataset.scheme), channel)
    held_out, notes = yield from _drop_training_images(test_examples, fingerprints)
    if not held_out:
        raise ShapefinderError(
            "no specimen is held out, as every annotated test photo is also a training photo: "
            "test on other photos, or cross-validate"
        )
    evaluation = yield from evaluate_steps(
        examples, dataset.scheme, parameters, search, folds, learning_curve, held_out
    )
    return replace(evaluation, notes=notes)


def _evaluate_saved_model(
    model: Model, dataset: Dataset, search: Search, fold_count: int, channel: int | None
) -> Steps[Evaluation]:
    dataset = dataset.reorder_landmarks(model.scheme)
    examples = [
        replace(example, source=select_model_channel(model, example.source))
        for example in prepare_examples(dataset, channel)
    ]
    held_out, notes = yield from _drop_training_images(examples, model.training_fingerprints)
    if held_out:
        evaluation = yield from evaluate_model_steps(model, held_out, search)
        return replace(evaluation, notes=notes if model.training_fingerprints else (_UNKNOWN_TRAINING_SET,))
    logger.warning("The model was trained on all these photos, so its settings are cross-validated on them.")
    evaluation = yield from evaluate_steps(
        examples, dataset.scheme, model.parameters, search, fold_count, learning_curve=False
    )
    return replace(evaluation, notes=(_CROSS_VALIDATED_INSTEAD,))


def _drop_training_images(
    test: Sequence[AnnotatedImage], training_fingerprints: Sequence[str]
) -> Steps[tuple[list[AnnotatedImage], tuple[str, ...]]]:
    """Return the test images that match no training image, and a note that names the others.

    The list is empty if no specimen is held out.
    """
    fingerprints = yield from rescale_progress(compute_example_fingerprints(test), 0, 0)
    held_out, labels = [], []
    for example, fingerprint in zip(test, fingerprints, strict=True):
        if any(match_fingerprints(stored, fingerprint) for stored in training_fingerprints):
            labels.append(example.source.label)
        else:
            held_out.append(example)
    if not labels:
        return held_out, ()
    if not any(not specimen.ignored for example in held_out for specimen in example.specimens):
        held_out = []
    return held_out, (
        f"Left out {format_count(len(labels), 'training image')}: {format_truncated_list(labels)}.",
    )
