"""Training the landmark stages, and choosing for each landmark whether the backbone helps."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.backbone import Backbone
from shapefinder.core.models.error_model import ErrorModel, compute_shape_residuals
from shapefinder.core.models.refiner import LandmarkRefiner
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.models.token_refiner import TokenRefiner
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, rescale_progress
from shapefinder.core.training import stages
from shapefinder.core.training.backbone_source import BackboneSource
from shapefinder.core.training.data.instances import TrainingImage, TrainingInstance
from shapefinder.core.training.trainers.cascade import RefinerFit, train_refiner
from shapefinder.core.training.trainers.error_model import fit_error_model
from shapefinder.core.training.trainers.token_localizer import train_token_localizer

logger = logging.getLogger(__name__)

# Errors are in object lengths. Tokens are 0.05 wide, and locate nothing more exactly than the first value.
_MIN_ERROR_FOR_TOKENS = 0.012
_MIN_RELATIVE_GAIN = 0.03
# An instance that the detector missed must not decide the blend alone.
_MAX_COUNTED_ERROR = 0.15
_BLEND_CANDIDATES = np.linspace(0, 1, 11)
# The weight of all points' mean relative error in the choice for one point.
_POOLING_WEIGHT = 1.0
# The fractions of the progress at which the first refiner and the localizer end.
_REFINER_END, _LOCALIZER_END = 0.2, 0.8


@dataclass(frozen=True, eq=False)
class LandmarkStages:
    """The trained stages, with the `expected_error` of their result as a fraction of the object's length."""

    refiner: LandmarkRefiner
    token_refiner: TokenRefiner | None
    error_model: ErrorModel
    expected_error: float


@dataclass(frozen=True, eq=False)
class TokenFit:
    """A token refiner, with its out-of-fold predictions.

    Attributes
    ----------
    refiner : TokenRefiner
    errors : (instance_count, point_count, 2) ndarray
        Of its blend with the cascade, in template coordinates.
    signals : tuple of ndarray
        The values of `TOKEN_SIGNALS`, each with a row for each instance and a column for each point.
    """

    refiner: TokenRefiner
    errors: Array
    signals: tuple[Array, ...]


def train_landmark_stages(
    shape: ShapeDescription,
    images: Sequence[TrainingImage],
    coarse_fits: Mapping[TrainingInstance, Array],
    backbone_mode: str,
    backbone_source: BackboneSource,
    rng: np.random.Generator,
) -> Work[LandmarkStages]:
    """Train the refiner and, where it lowers the out-of-fold error, the token refiner.

    Parameters
    ----------
    shape : ShapeDescription
    images : sequence of TrainingImage
    coarse_fits : mapping of TrainingInstance to (point_count, 2) ndarray
        The instances to train on, originals first, with their out-of-fold coarse fits.
    backbone_mode : {'auto', 'on', 'off'}
    backbone_source : BackboneSource
    rng : numpy.random.Generator

    Returns
    -------
    LandmarkStages
    """
    instances, starts = list(coarse_fits), np.array(list(coarse_fits.values()))
    training = train_refiner(instances, shape.template, shape.point_layout, starts, rng)
    cascade = yield from rescale_progress(training, 0, _REFINER_END)
    originals = instances[: len(cascade.errors)]
    result, before = (
        build_landmark_stages(shape, originals, cascade),
        _compute_mean_error(shape, originals, cascade.errors),
    )
    if backbone_mode == "off" or (backbone_mode == "auto" and before < _MIN_ERROR_FOR_TOKENS):
        return result
    if (backbone := (yield from backbone_source.fetch())) is None:
        return result

    tokens = yield from _train_token_refiner(backbone, shape, images, coarse_fits, cascade.errors, rng)
    after = _compute_mean_error(shape, originals, tokens.errors)
    logger.info("Out-of-fold landmark error: %.2f%% with tokens, %.2f%% without", 100 * after, 100 * before)
    if backbone_mode == "on" or after < (1 - _MIN_RELATIVE_GAIN) * before:
        return build_landmark_stages(shape, originals, cascade, tokens)
    return result


def build_landmark_stages(
    shape: ShapeDescription,
    originals: Sequence[TrainingInstance],
    cascade: RefinerFit,
    tokens: TokenFit | None = None,
) -> LandmarkStages:
    """Fit the error model of trained stages to their out-of-fold predictions on `originals`."""
    count, errors = shape.point_layout.annotated_point_count, tokens.errors if tokens else cascade.errors
    residuals = [
        compute_shape_residuals(shape.template, instance.shape + instance_errors, False)
        for instance, instance_errors in zip(originals, errors, strict=True)
    ]
    signals = [cascade.instability, np.array(residuals), *(tokens.signals if tokens else ())]
    distances = np.linalg.norm(_mask_unknown(shape, originals, errors), axis=-1)[:, :count]
    stacked = np.stack([signal[:, :count] for signal in signals], axis=1)
    error_model = fit_error_model(distances, stacked)
    expected_error = float(error_model.predict(stacked).mean())
    return LandmarkStages(cascade.refiner, tokens.refiner if tokens else None, error_model, expected_error)


def _train_token_refiner(
    backbone: Backbone,
    shape: ShapeDescription,
    images: Sequence[TrainingImage],
    coarse_fits: Mapping[TrainingInstance, Array],
    cascade_errors: Array,
    rng: np.random.Generator,
) -> Work[TokenFit]:
    """Train the token refiner, and blend it with the cascade whose out-of-fold errors are given."""
    template, layout, count = shape.template, shape.point_layout, shape.point_layout.annotated_point_count
    poses = {
        instance: fit_pose(template, fit, instance.pose.mirrored)
        for instance, fit in coarse_fits.items()
        if instance.is_original
    }
    localizing = train_token_localizer(backbone, images, poses, count, rng)
    localizer, predictions = yield from rescale_progress(
        localizing, _REFINER_END, _LOCALIZER_END, stages.TOKEN_LOCALIZER
    )
    starts = np.array(list(coarse_fits.values()))
    starts[: len(poses), :count] = [predictions[instance][0] for instance in poses]
    training = train_refiner(list(coarse_fits), template, layout, starts, rng)
    fit = yield from rescale_progress(training, _LOCALIZER_END, 1)
    originals, differences = list(poses), fit.errors - cascade_errors
    weights = _select_blend_weights(_mask_unknown(shape, originals, cascade_errors), fit.errors)
    deviations = np.array([predictions[instance][1] for instance in originals])
    signals = fit.instability, np.linalg.norm(differences, axis=-1), deviations
    return TokenFit(
        TokenRefiner(localizer, fit.refiner, weights),
        cascade_errors + weights[:, None] * differences,
        signals,
    )


def _mask_unknown(shape: ShapeDescription, originals: Sequence[TrainingInstance], errors: Array) -> Array:
    """Return (instance_count, point_count, 2) `errors` with NaN for each point that is not annotated."""
    is_annotated = np.array([instance.known_mask for instance in originals])
    is_annotated[:, shape.point_layout.annotated_point_count :] = False
    return np.where(is_annotated[..., None], errors, np.nan)


def _compute_distances(errors: Array) -> Array:
    return np.minimum(np.linalg.norm(errors, axis=-1), _MAX_COUNTED_ERROR)


def _compute_mean_error(
    shape: ShapeDescription, originals: Sequence[TrainingInstance], errors: Array
) -> float:
    return float(np.nanmean(_compute_distances(_mask_unknown(shape, originals, errors))))


def _select_blend_weights(cascade_errors: Array, token_errors: Array) -> Array:
    """Return each point's weight of the token estimate. With few instances, the other points vote too."""
    blends = cascade_errors + _BLEND_CANDIDATES[:, None, None, None] * (token_errors - cascade_errors)
    totals = np.nansum(_compute_distances(blends), axis=1)
    relative = totals / np.maximum(totals.min(axis=0), 1e-9)
    losses = relative + _POOLING_WEIGHT * relative.mean(axis=1, keepdims=True)
    return _BLEND_CANDIDATES[losses.argmin(axis=0)]
