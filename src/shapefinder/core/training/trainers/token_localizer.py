"""Training the heads that locate landmarks in the backbone's tokens."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from shapefinder.core.features.backbone import Backbone
from shapefinder.core.features.grid import Grid
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.token_localizer import (
    TokenLocalizer,
    add_context,
    compute_marginal_log_prior,
    extract_aligned_tokens,
    list_token_centres,
    project_tokens,
    sample_neighbourhoods,
)
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel, rescale_progress, run_in_thread
from shapefinder.core.training.data.instances import FOLD_COUNT, TrainingImage, TrainingInstance, jitter_pose
from shapefinder.core.training.data.photometric import sample_lighting_gains
from shapefinder.core.training.solvers.ridge import fit_ridge
from shapefinder.core.training.solvers.softmax_regression import fit_softmax, fit_token_projection

# The crop holds most instances with a margin in object lengths. Its tokens are not finer than a few pixels.
_TOKEN_COUNT = 360
_CROP_PERCENTILE = 10
_CROP_MARGIN = 0.12
_MIN_TOKEN_PIXELS = 3.5
_MIN_GRID_SIDE = 5
# Crops in total, each jittered about as far as a coarse fit is off.
_CROP_COUNT = 120
_MAX_CROPS_PER_INSTANCE = 8
_TRANSLATION_STD = 0.05
_MAX_ROTATION = 15
# Stretching and shearing a crop simulates specimens of other proportions.
_LOG_STRETCH_STD = 0.2
_SHEAR_STD = 0.15
# Heatmaps. Lengths are in tokens.
_TARGET_STD = 0.4
# The joint covariance is shrunk towards one in which nearby points move together.
_COVARIANCE_SHRINKAGE = 0.3
_CORRELATION_LENGTH = 5
_VARIANCE_FLOOR = 0.05
_HEATMAP_REGULARIZATION = 8e-4
_HEATMAP_ITERATIONS = 15
# The displacement regression.
_DISPLACEMENT_STD = 0.35
_DISPLACEMENT_SAMPLE_COUNT = 400
_DISPLACEMENT_REGULARIZATION = 8e-3
_EXTRACTION_FRACTION = 0.75  # Of the progress.


class _Crop(NamedTuple):
    instance: TrainingInstance
    pose: Pose
    tokens: Array
    positions: Array  # (k, 2), in tokens from the crop's corner.


def train_token_localizer(
    backbone: Backbone,
    images: Sequence[TrainingImage],
    fitted_poses: Mapping[TrainingInstance, Pose],
    point_count: int,
    rng: np.random.Generator,
) -> Work[tuple[TokenLocalizer, dict[TrainingInstance, tuple[Array, Array]]]]:
    """Train the localizer, and apply it out of fold.

    Parameters
    ----------
    backbone : Backbone
    images : sequence of TrainingImage
    fitted_poses : mapping of TrainingInstance to Pose
        The instances to train on, each with the pose of its out-of-fold coarse fit.
    point_count : int
        The localizer covers the first `point_count` points of each instance.
    rng : numpy.random.Generator

    Returns
    -------
    localizer : TokenLocalizer
    predictions : dict
        For each instance, the result of `TokenLocalizer.locate` in its fitted pose, by heads that have not
        seen its fold.
    """
    grid = _select_grid(list(fitted_poses), point_count)
    crops_per_instance = min(ceil(_CROP_COUNT / len(fitted_poses)), _MAX_CROPS_PER_INSTANCE)

    def extract_crops(job: tuple[TrainingImage, np.random.Generator]) -> list[_Crop]:
        image, image_rng = job
        assert image.load_pixels
        pixels, crops = image.load_pixels(), []
        for instance in filter(fitted_poses.__contains__, image.instances):
            for index in range(crops_per_instance):
                pose, gains, distortion = fitted_poses[instance], None, np.eye(2)
                if index:
                    pose = jitter_pose(instance.pose, image_rng, 1, _TRANSLATION_STD, _MAX_ROTATION)
                    gains = sample_lighting_gains(pixels.pixels.shape[2], image_rng)
                    distortion = _sample_distortion(image_rng)
                tokens = extract_aligned_tokens(backbone, pixels, grid, pose, gains, distortion)
                points = pose.to_template(instance.points[:point_count]) @ np.linalg.inv(distortion).T
                positions = (points - grid.corner) / grid.cell_size
                crops.append(_Crop(instance, pose, tokens.astype(np.float16), positions))
        return crops

    annotated = [image for image in images if any(map(fitted_poses.__contains__, image.instances))]
    jobs = list(zip(annotated, rng.spawn(len(annotated)), strict=True))
    extraction = map_in_parallel(extract_crops, jobs, report_progress=True)
    crops = [
        crop for part in (yield from rescale_progress(extraction, 0, _EXTRACTION_FRACTION)) for crop in part
    ]

    raw_tokens = np.array([crop.tokens for crop in crops])
    projection = yield from run_in_thread(
        lambda: fit_token_projection(raw_tokens.reshape(-1, raw_tokens.shape[-1]))
    )
    tokens = np.array(
        (yield from map_in_parallel(lambda crop: project_tokens(crop.tokens, projection), crops))
    )
    positions = np.array([crop.positions for crop in crops])
    is_known = np.array([crop.instance.known_mask[:point_count] for crop in crops])
    is_known &= ((positions > 0) & (positions < (grid.rows, grid.columns))).all(axis=-1)
    folds = np.array([crop.instance.fold for crop in crops])

    heatmap_inputs = np.array([add_context(crop_tokens) for crop_tokens in tokens])

    def fit_fold_heatmaps(fold: int) -> tuple[Array, Array, Array]:
        is_used = folds != fold
        return _fit_heatmaps(grid, heatmap_inputs[is_used], positions[is_used], is_known[is_used])

    def fit_point_displacements(job: tuple[int, np.random.Generator]) -> Array:
        point, point_rng = job
        return _fit_displacements(tokens, positions[:, point], is_known[:, point], folds, point_rng)

    heatmaps = yield from map_in_parallel(fit_fold_heatmaps, range(FOLD_COUNT + 1))
    regression = map_in_parallel(
        fit_point_displacements, list(enumerate(rng.spawn(point_count))), report_progress=True
    )
    displacement_weights = np.stack(
        (yield from rescale_progress(regression, _EXTRACTION_FRACTION, 1)), axis=1
    )
    localizers = [
        TokenLocalizer(grid, projection, *heatmap, weights.copy())
        for heatmap, weights in zip(heatmaps, displacement_weights, strict=True)
    ]
    predictions = {
        crop.instance: localizers[crop.instance.fold].locate(crop.tokens, crop.pose)
        for crop in crops[::crops_per_instance]
    }
    return localizers[-1], predictions


def _select_grid(instances: Sequence[TrainingInstance], point_count: int) -> Grid:
    shapes = np.array([instance.shape[:point_count] for instance in instances])
    low = np.percentile(shapes.min(axis=1), _CROP_PERCENTILE, axis=0) - _CROP_MARGIN
    high = np.percentile(shapes.max(axis=1), 100 - _CROP_PERCENTILE, axis=0) + _CROP_MARGIN
    median_size = np.median([instance.pose.size for instance in instances])
    cell_size = max(np.sqrt((high - low).prod() / _TOKEN_COUNT), _MIN_TOKEN_PIXELS / median_size)
    rows, columns = np.maximum(np.round((high - low) / cell_size), _MIN_GRID_SIDE).astype(int).tolist()
    return Grid(rows, columns, float(cell_size), *((low + high) / 2).tolist())


def _sample_distortion(rng: np.random.Generator) -> Array:
    """Return a random (2, 2) stretch and shear that preserves area."""
    stretch, shear = np.exp(rng.normal(0, _LOG_STRETCH_STD) / 2), rng.normal(0, _SHEAR_STD) / 2
    matrix = np.array([[stretch, shear], [shear, 1 / stretch]])
    return matrix / np.sqrt(np.linalg.det(matrix))


def _fit_heatmaps(grid: Grid, tokens: Array, positions: Array, is_known: Array) -> tuple[Array, Array, Array]:
    """Return the heatmap weights, prior means and prior covariance for (n, k, 2) `positions`."""
    # Medians, because a crop at a failed coarse fit has its points anywhere.
    means = np.median(positions, axis=0)
    offsets = (positions - means) * is_known[..., None]
    covariance = _fit_covariance(means, offsets)
    centres = list_token_centres(grid)
    squared_distances = ((positions.transpose(1, 0, 2)[:, :, None] - centres) ** 2).sum(axis=-1)
    targets = softmax(-squared_distances / (2 * _TARGET_STD**2), axis=-1) * is_known.T[..., None]
    # Subnormal numbers make the products several times slower.
    targets = np.where(targets > 1e-6, targets, 0).astype(np.float32)
    log_prior = compute_marginal_log_prior(centres, means, covariance)[:, None]
    inputs = tokens.reshape(len(tokens), len(centres), -1)
    return (
        fit_softmax(inputs, targets, 2, log_prior, _HEATMAP_REGULARIZATION, _HEATMAP_ITERATIONS),
        means,
        covariance,
    )


def _fit_covariance(means: Array, offsets: Array) -> Array:
    """Return the (2 * k, 2 * k) covariance of (n, k, 2) `offsets` from the (k, 2) `means`."""
    flat = offsets.reshape(len(offsets), -1)
    empirical = flat.T @ flat / len(flat)
    deviations = np.sqrt(empirical.diagonal())
    correlations = np.exp(-np.linalg.norm(means[:, None] - means, axis=-1) / _CORRELATION_LENGTH)
    target = np.kron(correlations, np.eye(2)) * np.outer(deviations, deviations)
    return empirical + _COVARIANCE_SHRINKAGE * (target - empirical) + _VARIANCE_FLOOR * np.eye(len(empirical))


def _fit_displacements(
    tokens: Array, positions: Array, is_known: Array, folds: Array, rng: np.random.Generator
) -> Array:
    """Return one point's ridge weights without each fold and then with all, given its (n, 2) `positions`."""
    indices = np.flatnonzero(is_known) if is_known.any() else np.arange(len(positions))
    repeat_count = ceil(_DISPLACEMENT_SAMPLE_COUNT / len(indices))
    displacements = rng.normal(0, _DISPLACEMENT_STD, (len(indices), repeat_count, 2))
    inputs = [
        sample_neighbourhoods(tokens[index], positions[index] - crop_displacements)
        for index, crop_displacements in zip(indices, displacements, strict=True)
    ]
    return fit_ridge(
        np.concatenate(inputs),
        displacements.reshape(-1, 2),
        folds[indices].repeat(repeat_count),
        FOLD_COUNT,
        _DISPLACEMENT_REGULARIZATION,
    )
