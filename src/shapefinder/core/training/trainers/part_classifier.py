"""Training the classifier that labels the backbone's tokens with the object's parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.interpolate import RBFInterpolator
from scipy.special import softmax

from shapefinder.core.features.backbone import Backbone
from shapefinder.core.features.extractors import PART_MAP_COUNT
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.polygons import compute_area, rasterize_polygon
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.models.part_classifier import (
    PartClassifier,
    TokenLayout,
    build_part_maps,
    extract_image_tokens,
)
from shapefinder.core.models.token_localizer import project_tokens
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel, rescale_progress, run_in_thread
from shapefinder.core.training.data.instances import (
    FOLD_COUNT,
    TrainingImage,
    TrainingInstance,
    with_features,
)
from shapefinder.core.training.data.photometric import sample_lighting_gains
from shapefinder.core.training.data.training_set import TrainingSet
from shapefinder.core.training.solvers.softmax_regression import fit_softmax, fit_token_projection

_IMAGE_TOKEN_COUNT = 360
_MIN_TOKENS_PER_LENGTH = 4.5
_MIN_TOKEN_PIXELS = 4
# Annotated images are also shown mirrored, rotated and zoomed, until there are this many views of them.
_ANNOTATED_VIEW_COUNT = 48
_MAX_VIEWS_PER_IMAGE = 6
_ROTATION_STD = 10
_LOG_ZOOM_STD = 0.2
# Parts are k-means clusters of the template's region, rasterized at this many pixels per object length.
_TEMPLATE_RESOLUTION = 100
# The standard deviation of a part, in units of the square root of its area.
_PART_STD = 0.5
_WARP_SMOOTHING = 0.05
# Object tokens are weighted up until they are at least this fraction of all.
_MIN_OBJECT_WEIGHT = 0.15
_MAX_OBJECT_GAIN = 10
_REGULARIZATION = 2e-5
_ITERATION_COUNT = 25
_MAX_TRAINING_TOKENS = 30_000
_EXTRACTION_FRACTION = 0.85  # Of the progress.


@dataclass(frozen=True, eq=False)
class _ImageView:
    """The (n, TOKEN_SIZE) tokens of one view of an image, and their (n, PART_MAP_COUNT) weighted labels."""

    tokens: Array
    labels: Array
    fold: int


def select_token_layout(instances: Sequence[TrainingInstance]) -> TokenLayout:
    """Return the layout with which the median instance is at least a few tokens long."""
    median_size = float(np.median([instance.pose.size for instance in instances]))
    return TokenLayout(_IMAGE_TOKEN_COUNT, max(median_size / _MIN_TOKENS_PER_LENGTH, _MIN_TOKEN_PIXELS))


def train_part_classifier(
    backbone: Backbone,
    training_set: TrainingSet,
    rng: np.random.Generator,
) -> Work[tuple[PartClassifier, list[TrainingImage]]]:
    """Train the part classifier, and give each image its out-of-fold part maps.

    The later stages learn from those maps, so they see errors like those on new images.

    Parameters
    ----------
    backbone : Backbone
    training_set : TrainingSet
        The original instances, without augmentation.
    rng : numpy.random.Generator

    Returns
    -------
    classifier : PartClassifier
    images : list of TrainingImage
    """
    images, template, point_layout = training_set.images, training_set.template, training_set.point_layout
    allow_mirroring = training_set.pose_prior.allows_mirroring
    layout = select_token_layout(training_set.instances)
    part_centres, part_std = _select_parts(point_layout.compute_region(template), rng)

    def extract_view(job: tuple[TrainingImage, int, np.random.Generator]) -> _ImageView:
        image, view_index, view_rng = job
        pyramid = image.features.pyramid
        matrix, shape = layout.place(pyramid.shape)
        gains = None
        if view_index:
            gains = sample_lighting_gains(pyramid.levels[0].pixels.shape[2], view_rng)
            matrix, shape = _sample_view(matrix, shape, view_index, allow_mirroring, view_rng)
        tokens = extract_image_tokens(backbone, pyramid, matrix, shape, gains).astype(np.float16)
        labels = _label_tokens(image, matrix, shape, template, point_layout, part_centres, part_std)
        fold = image.instances[0].fold if image.instances else image.fold
        return _ImageView(tokens.reshape(len(labels), -1), labels, fold)

    annotated = [image for image in images if image.instances]
    extra_count = min(_ANNOTATED_VIEW_COUNT, _MAX_VIEWS_PER_IMAGE * len(annotated)) - len(annotated)
    requests = [(image, 0) for image in images]
    requests += [(annotated[i % len(annotated)], 1 + i // len(annotated)) for i in range(extra_count)]
    jobs = [
        (*request, view_rng) for request, view_rng in zip(requests, rng.spawn(len(requests)), strict=True)
    ]
    views = yield from rescale_progress(
        map_in_parallel(extract_view, jobs, report_progress=True), 0, _EXTRACTION_FRACTION
    )
    fold_weights = yield from rescale_progress(_fit_classifiers(views, rng), _EXTRACTION_FRACTION, 1)

    def add_part_maps(index: int) -> TrainingImage:
        image, view = images[index], views[index]
        matrix, shape = layout.place(image.features.pyramid.shape)
        logits = project_tokens(view.tokens, fold_weights[view.fold]).reshape(*shape, -1)
        part_maps = build_part_maps(logits, matrix, image.features.pyramid.shape)
        return with_features(image, replace(image.features, part_maps=part_maps))

    return PartClassifier(layout, fold_weights[-1]), (
        yield from map_in_parallel(add_part_maps, range(len(images)))
    )


def _select_parts(region: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """Return the (PART_MAP_COUNT - 1, 2) part centres in template coordinates, and the parts' width."""
    corner, part_count = region.min(axis=0), PART_MAP_COUNT - 1
    rows, columns = np.ceil(np.ptp(region, axis=0) * _TEMPLATE_RESOLUTION).astype(int) + 1
    inside = np.argwhere(rasterize_polygon((region - corner) * _TEMPLATE_RESOLUTION, (rows, columns)))
    points = np.concatenate([inside / _TEMPLATE_RESOLUTION + corner, region])
    centres = kmeans2(points, part_count, minit="++", rng=rng)[0]
    return centres, _PART_STD * max(np.sqrt(compute_area(region) / part_count), 1 / part_count)


def _sample_view(
    matrix: Array, shape: tuple[int, int], view_index: int, allow_mirroring: bool, rng: np.random.Generator
) -> tuple[Array, tuple[int, int]]:
    """Return a perturbed token grid. The first is mirrored, and later ones add quarter rotations."""
    quarter_count = int(rng.integers(1, 4)) if view_index > 1 or not allow_mirroring else 0
    is_mirrored = allow_mirroring and (view_index == 1 or bool(rng.integers(2)))
    centre = matrix @ [(shape[0] - 1) / 2, (shape[1] - 1) / 2, 1]
    step = matrix[0, 0] * np.exp(rng.normal(0, _LOG_ZOOM_STD))
    pose = Pose.from_centre(centre, step, 90 * quarter_count + rng.normal(0, _ROTATION_STD), is_mirrored)
    rows, columns = shape[::-1] if quarter_count % 2 else shape
    first_centre = pose.to_image(np.array([1 - rows, 1 - columns]) / 2)
    return np.column_stack([pose.matrix[:, :2], first_centre]), (rows, columns)


def _label_tokens(
    image: TrainingImage,
    matrix: Array,
    shape: tuple[int, int],
    template: Array,
    point_layout: PointLayout,
    part_centres: Array,
    part_std: float,
) -> Array:
    """Return the (token_count, PART_MAP_COUNT) labels. A token of unknown content has a row of zeros."""
    centres = np.indices(shape).reshape(2, -1).T @ matrix[:, :2].T + matrix[:, 2]
    to_tokens = np.linalg.inv(matrix[:, :2]).T
    token_width = np.hypot(*matrix[:, 0])

    def rasterize(polygon: Array) -> Array:
        return compute_coverage((polygon - matrix[:, 2]) @ to_tokens, shape).ravel()

    labels = np.zeros((len(centres), PART_MAP_COUNT), np.float32)
    for instance in image.instances:
        coverage = rasterize(_get_region(instance, point_layout))
        covered = np.flatnonzero(coverage)
        offsets = centres[covered, None] - _place_parts(instance, template, part_centres)
        variance = (part_std * instance.pose.size) ** 2 + token_width**2 / 12
        labels[covered, 1:] += coverage[covered, None] * softmax(
            -(offsets**2).sum(axis=-1) / (2 * variance), axis=1
        )
    labels /= np.maximum(labels.sum(axis=1, keepdims=True), 1)

    is_background = np.full(len(centres), float(image.is_complete))
    for specimen in image.rejected:
        is_background = np.maximum(is_background, rasterize(get_box_corners(specimen.bounds)))
    for specimen in image.ignored:
        is_background *= 1 - rasterize(get_box_corners(specimen.bounds))
    labels[:, 0] = is_background * np.maximum(1 - labels.sum(axis=1), 0)
    labels[((centres < 0) | (centres > image.features.pyramid.shape)).any(axis=1)] = 0
    return np.where(labels > 1e-6, labels, 0)


def _get_region(instance: TrainingInstance, point_layout: PointLayout) -> Array:
    if instance.specimen.outline is not None:
        return instance.specimen.outline
    return point_layout.compute_region(instance.points)


def _place_parts(instance: TrainingInstance, template: Array, part_centres: Array) -> Array:
    """Move the part centres with the instance's points, and return them in image coordinates."""
    deformation = RBFInterpolator(
        template,
        instance.shape - template,
        kernel="gaussian",
        epsilon=2.0,
        degree=0,
        smoothing=_WARP_SMOOTHING,
    )
    return instance.pose.to_image(part_centres + deformation(part_centres))


def _fit_classifiers(views: Sequence[_ImageView], rng: np.random.Generator) -> Work[list[Array]]:
    """Return `PartClassifier.weights` without each fold, and then with all."""
    labels = np.concatenate([view.labels for view in views])
    folds = np.repeat([view.fold for view in views], [len(view.labels) for view in views])
    object_mass, background_mass = labels[:, 1:].sum(), labels[:, 0].sum()
    balancing_gain = _MIN_OBJECT_WEIGHT / (1 - _MIN_OBJECT_WEIGHT) * background_mass / max(object_mass, 1)
    labels[:, 1:] *= np.clip(balancing_gain, 1, _MAX_OBJECT_GAIN)
    # Tokens are sampled in proportion to their weight, which keeps the cost bounded.
    masses = labels.sum(axis=1)
    keep_probabilities = np.minimum(masses * _MAX_TRAINING_TOKENS / masses.sum(), 1)
    kept = np.flatnonzero(rng.random(len(labels)) < keep_probabilities)
    labels, folds = labels[kept] / keep_probabilities[kept, None], folds[kept]
    labels /= labels.sum(axis=1).mean()
    tokens = np.concatenate([view.tokens for view in views])[kept]
    projection = yield from run_in_thread(lambda: fit_token_projection(tokens))
    # A constant input carries the bias.
    projection = np.column_stack([projection, np.arange(len(projection)) == len(projection) - 1]).astype(
        np.float32
    )
    inputs = yield from run_in_thread(lambda: project_tokens(tokens, projection))

    def fit_fold(fold: int) -> Array:
        # With a single annotated image there is nothing to hold out.
        is_used = folds != fold if labels[folds != fold, 1:].any() else np.ones(len(folds), bool)
        targets = np.ascontiguousarray(labels[is_used].T[..., None])
        offsets = np.zeros(1, np.float32)
        return (
            projection
            @ fit_softmax(inputs[is_used, None], targets, 0, offsets, _REGULARIZATION, _ITERATION_COUNT).T
        )

    return (yield from map_in_parallel(fit_fold, range(FOLD_COUNT + 1), report_progress=True))
