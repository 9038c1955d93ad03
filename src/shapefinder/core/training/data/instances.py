"""The annotated objects of one category, and the images that contain them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapefinder.core.data.specimen import Specimen
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.network import Network
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import (
    BOX_MATCH_IOU,
    compute_bounding_box,
    compute_bounding_boxes,
    compute_box_iou,
    get_box_corners,
)
from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.windows import ANGLE_STEP, Windows
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.training.data.alignment import Placement

FOLD_COUNT = 5
"""The number of cross-validation folds within training."""
MIN_MATCH_QUALITY = 0.25
"""The `TrainingInstance.compute_fit_quality` from which a fit matches its instance."""

# Fit quality rises linearly from 0 at the minimum IoU to 1 at the minimum plus the span.
_MIN_BOX_IOU = 0.2
_BOX_IOU_SPAN = 0.7
_MIN_OUTLINE_IOU = 0.15
_OUTLINE_IOU_SPAN = 0.75
# With landmarks it decays exponentially with their mean error, on this scale in object lengths.
_LANDMARK_ERROR_SCALE = 0.08

# A window is negative if its corners' RMS error exceeds this fraction of their RMS radius.
_MIN_NEGATIVE_ERROR = 0.45
# The identity, then the reflections about either axis and about both.
_REFLECTIONS = np.array([[[1, 1]], [[1, -1]], [[-1, 1]], [[-1, -1]]])

# Pose jitter that matches the quantisation of the search. Translation is in object lengths.
_TRANSLATION_STD = 0.015
_MAX_LOG_SCALE = 0.11


@dataclass(frozen=True, eq=False)
class TrainingInstance:
    """An annotated object, or an augmented copy of one.

    Attributes
    ----------
    specimen : Specimen
        The annotation.
    placements : tuple of Placement
        The best placement of the template, then the other valid ones.
    is_box_only : bool
        Whether only the box is used, so that the choice among `placements` is latent.
    fold : int
        The cross-validation fold.
    features : FeaturePyramid
        The whole image, at the resolutions that detection reads.
    roi_features : FeaturePyramid
        The region around the object, at the finest resolution that refinement reads.
    component_index : int
        The mixture component.
    is_original : bool
        False for an augmented copy.
    """

    specimen: Specimen
    placements: tuple[Placement, ...]
    is_box_only: bool
    fold: int
    features: FeaturePyramid
    roi_features: FeaturePyramid
    component_index: int = 0
    is_original: bool = True

    @property
    def pose(self) -> Pose:
        """The pose of the best placement."""
        return self.placements[0].pose

    @property
    def points(self) -> Array:
        """The best placement's (point_count, 2) points, in image pixels."""
        return self.placements[0].points

    @property
    def known_mask(self) -> Array:
        """The (point_count,) mask of the `points` that were annotated, not imputed."""
        return self.placements[0].known_mask

    @property
    def shape(self) -> Array:
        """The (point_count, 2) `points` in template coordinates."""
        return self.placements[0].shape

    def compute_fit_quality(self, point_layout: PointLayout, points: Array, boxes: Array) -> Array:
        """Rate fitted shapes against this instance's landmarks, else its outline, else its box.

        Parameters
        ----------
        point_layout : PointLayout
            The meaning of the points.
        points : (fit_count, point_count, 2) ndarray
            The fitted shapes, in image pixels.
        boxes : (fit_count, 4) ndarray
            Their (top, left, bottom, right) boxes.

        Returns
        -------
        (fit_count,) ndarray
            From 0 for no match to 1 for an exact one.
        """
        box_ious = compute_box_iou(boxes, self.specimen.bounds)
        if self.is_box_only:
            return np.clip((box_ious - _MIN_BOX_IOU) / _BOX_IOU_SPAN, 0, 1)
        if self.known_mask[: point_layout.annotated_point_count].any():
            mean_errors = [
                np.linalg.norm(points - placement.points, axis=-1)[:, placement.known_mask].mean(axis=1)
                for placement in self.placements
            ]
            return np.exp(-np.min(mean_errors, axis=0) / (_LANDMARK_ERROR_SCALE * self.pose.size))
        outline = np.asarray(self.specimen.outline)
        outline_ious = [
            compute_polygon_overlap(region, outline)[0] if box_iou else 0
            for region, box_iou in zip(point_layout.compute_region(points), box_ious, strict=True)
        ]
        return np.clip((np.array(outline_ious) - _MIN_OUTLINE_IOU) / _OUTLINE_IOU_SPAN, 0, 1)


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """A loaded or synthetic image with its instances of one category.

    Attributes
    ----------
    features : FeaturePyramid
        The image at the resolutions that detection reads.
    instances : tuple of TrainingInstance
        Its annotated objects.
    fold : int
        The cross-validation fold of its windows if it has no instance.
    is_complete : bool
        Whether every object is annotated, so that the rest is background.
    rejected : tuple of Specimen
        Detections that the user rejected; background even in an incomplete image.
    ignored : tuple of Specimen
        Regions that are neither object nor background.
    is_synthetic_background : bool
        Whether augmentation may composite objects on this image.
    load_pixels : callable or None
        Reads the image again at its full resolution. None for a synthetic image.
    """

    features: FeaturePyramid
    instances: tuple[TrainingInstance, ...]
    fold: int
    is_complete: bool = True
    rejected: tuple[Specimen, ...] = ()
    ignored: tuple[Specimen, ...] = ()
    is_synthetic_background: bool = False
    load_pixels: Callable[[], InputImage] | None = None

    def assign_folds(self, windows: Windows) -> Array:
        """Return the (window_count,) folds: each that of the nearest instance, or else of the image."""
        if not self.instances:
            return np.full(len(windows), self.fold)
        centres = np.array([(instance.pose.row, instance.pose.column) for instance in self.instances])
        nearest = np.linalg.norm(windows.centres[:, None] - centres, axis=-1).argmin(axis=1)
        return np.array([instance.fold for instance in self.instances])[nearest]

    def is_labelled(self, boxes: Array) -> Array:
        """Return a (box_count,) mask of the (box_count, 4) boxes known to contain no unannotated object."""
        is_labelled = np.full(len(boxes), self.is_complete)
        for specimen in self.rejected:
            is_labelled |= compute_box_iou(boxes, specimen.bounds) > BOX_MATCH_IOU
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        for specimen in self.ignored:
            is_labelled &= ~((centres >= specimen.bounds[:2]) & (centres <= specimen.bounds[2:])).all(axis=1)
        return is_labelled

    def is_negative(self, windows: Windows, template: Array, point_layout: PointLayout) -> Array:
        """Test which windows show background, or an object at a wrong position, size or angle.

        With landmarks, wrong mirroring alone makes a window negative. An outline may be symmetric
        about either axis, so without landmarks a reflection does not.

        Parameters
        ----------
        windows : Windows
            Windows on this image.
        template : (point_count, 2) ndarray
            The mean shape. Poses are compared by the corners of its bounding box.
        point_layout : PointLayout
            The meaning of the points.

        Returns
        -------
        (window_count,) ndarray of bool
            False also where the label is unknown.
        """
        corners = get_box_corners(compute_bounding_box(template))
        rms_radius = np.sqrt((corners**2).sum(axis=1).mean())
        window_corners = windows.transform_points(corners)
        has_landmarks = bool(point_layout.annotated_point_count)
        is_outline_only = point_layout.outline_point_count and not has_landmarks
        reflections = _REFLECTIONS if is_outline_only else _REFLECTIONS[:1]

        is_negative = self.is_labelled(compute_bounding_boxes(window_corners))
        for instance in self.instances:
            for pose in (placement.pose for placement in instance.placements):
                differences = window_corners[:, None] - pose.to_image(corners * reflections)
                rms_errors = np.sqrt((differences**2).sum(axis=3).mean(axis=2).min(axis=1))
                is_misaligned = rms_errors > _MIN_NEGATIVE_ERROR * rms_radius * pose.size
                is_wrongly_mirrored = has_landmarks & (windows.mirrored != pose.mirrored)
                is_negative &= is_misaligned | is_wrongly_mirrored
        return is_negative


def list_instances(images: Sequence[TrainingImage]) -> list[TrainingInstance]:
    """Return the instances of all `images`, in order."""
    return [instance for image in images for instance in image.instances]


def with_boundary_network(network: Network | None, image: TrainingImage) -> TrainingImage:
    """Return `image` with boundary maps from `network`, or with the generic boundary map for None."""
    if image.features.boundary_network is network:
        return image
    return with_features(image, replace(image.features, boundary_network=network))


def with_features(image: TrainingImage, features: FeaturePyramid) -> TrainingImage:
    """Return `image` with `features` in place of its own and of its instances'."""
    instances = tuple(replace(instance, features=features) for instance in image.instances)
    return replace(image, features=features, instances=instances)


def with_instances(
    images: Sequence[TrainingImage], instances: Sequence[TrainingInstance]
) -> list[TrainingImage]:
    """Return `images` with their instances replaced by the first `instances`, in `list_instances` order."""
    remaining = iter(instances)
    return [replace(image, instances=tuple(next(remaining) for _ in image.instances)) for image in images]


def jitter_pose(
    pose: Pose,
    rng: np.random.Generator,
    magnitude: float = 1.0,
    translation_std: float = _TRANSLATION_STD,
    max_rotation: float = ANGLE_STEP / 2,
) -> Pose:
    """Perturb a pose; by default, as much as the search's discrete positions, sizes and angles do.

    Parameters
    ----------
    pose : Pose
        The true pose.
    rng : numpy.random.Generator
        The source of randomness.
    magnitude : float
        A factor on the translation, log scale and rotation.
    translation_std : float
        The standard deviation on each axis, in object lengths.
    max_rotation : float
        The bound of the uniform rotation, in degrees.

    Returns
    -------
    Pose
        With the same mirroring.
    """
    row_shift, column_shift = pose.size * translation_std * magnitude * rng.standard_normal(2)
    log_scale, rotation = magnitude * rng.uniform(-1, 1, 2) * [_MAX_LOG_SCALE, max_rotation]
    return Pose(
        pose.row + row_shift,
        pose.column + column_shift,
        pose.size * np.exp(log_scale),
        pose.angle + rotation,
        pose.mirrored,
    )
