"""Training the regressors that estimate a fit's quality from the patches at its points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.models.cascade import PatchExtractor, RegressionStage, compute_pose_matrices
from shapefinder.core.models.detector import MixtureComponent
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel, run_in_thread
from shapefinder.core.training.data.instances import FOLD_COUNT
from shapefinder.core.training.solvers.ridge import fit_ridge
from shapefinder.core.training.trainers.cascade import select_anchors
from shapefinder.core.training.trainers.out_of_fold import OutOfFoldPrediction

_RESOLUTION = 64.0
_REGULARIZATION = 2e-3
_MAX_SAMPLE_COUNT = 2500


def train_quality_regressors(
    template: Array,
    components: Sequence[MixtureComponent],
    predictions: Sequence[OutOfFoldPrediction],
    rng: np.random.Generator,
) -> Work[tuple[tuple[MixtureComponent, ...], list[OutOfFoldPrediction]]]:
    """Train a ridge regression of fit quality for each mixture component.

    Parameters
    ----------
    template : (point_count, 2) ndarray
    components : sequence of MixtureComponent
    predictions : sequence of OutOfFoldPrediction
    rng : numpy.random.Generator

    Returns
    -------
    components : tuple of MixtureComponent
        Copies with a `quality_regressor`.
    predictions : list of OutOfFoldPrediction
        Copies whose `candidates.quality` holds out-of-fold estimates.
    """
    extractor = PatchExtractor(_RESOLUTION, select_anchors(template), is_joint=True)
    estimates = {prediction: np.zeros(len(prediction.folds)) for prediction in predictions}
    trained_components = []
    for index, component in enumerate(components):
        masks = {
            prediction: mask
            for prediction in predictions
            if (mask := prediction.candidates.windows.component_indices == index).any()
        }
        regressor, component_estimates = yield from _train_regressor(template, extractor, masks, rng)
        trained_components.append(replace(component, quality_regressor=regressor))
        for (prediction, mask), values in zip(masks.items(), component_estimates, strict=True):
            estimates[prediction][mask] = values
    return tuple(trained_components), [
        replace(prediction, candidates=replace(prediction.candidates, quality=estimates[prediction]))
        for prediction in predictions
    ]


def _train_regressor(
    template: Array,
    extractor: PatchExtractor,
    masks: dict[OutOfFoldPrediction, Array],
    rng: np.random.Generator,
) -> Work[tuple[RegressionStage, list[Array]]]:
    """Return the regressor for the masked candidates, and their out-of-fold estimates by prediction."""

    def extract_features(prediction: OutOfFoldPrediction) -> Array:
        candidates, mask = prediction.candidates, masks[prediction]
        points = candidates.points[mask]
        pose_matrices = compute_pose_matrices(template, points, candidates.windows.mirrored[mask])
        return extractor.extract(prediction.features, points, pose_matrices)[0]

    feature_blocks = yield from map_in_parallel(extract_features, list(masks))
    true_quality = np.concatenate([prediction.true_quality[mask] for prediction, mask in masks.items()])
    is_labelled = np.concatenate([prediction.is_labelled[mask] for prediction, mask in masks.items()])
    fold_blocks = [prediction.folds[mask] for prediction, mask in masks.items()]
    samples = rng.permutation(np.flatnonzero(is_labelled))[:_MAX_SAMPLE_COUNT]
    inputs, outputs = np.concatenate(feature_blocks)[samples], true_quality[samples, None]
    folds = np.concatenate(fold_blocks)[samples]
    # One set of weights without each fold, and last one for all folds.
    weights = yield from run_in_thread(lambda: fit_ridge(inputs, outputs, folds, FOLD_COUNT, _REGULARIZATION))

    estimates = []
    for features, block_folds in zip(feature_blocks, fold_blocks, strict=True):
        fold_weights = weights[block_folds, :, 0]
        estimates.append((features * fold_weights[:, :-1]).sum(axis=1) + fold_weights[:, -1])
    return RegressionStage(extractor, weights[-1:].copy()), estimates
