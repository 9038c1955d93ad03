"""The positives and negatives from which the proposal filters and the And-Or trees are trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np
from scipy.spatial import KDTree

from shapefinder.core.geometry.pose import Pose, compute_angle_difference
from shapefinder.core.models.windows import ANGLE_STEP, Windows
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.training.data.instances import TrainingImage, TrainingInstance, jitter_pose

POSITIVE_WEIGHT = 4.0
"""The class weight of positives. Negatives outnumber them, and later stages can only remove detections."""
INITIAL_NEGATIVE_COUNT = 500
"""Negatives per mixture component before mining."""
MINED_NEGATIVE_COUNT = 700
"""Hard negatives per mixture component and mining round."""

_TARGET_POSITIVE_COUNT = 160
_MIN_JITTER_REPEATS = 2
# Rotation jitter is a base, in degrees, plus a multiple of the standard deviation of the instances' angles.
_BASE_ANGLE_JITTER = 2
_ANGLE_JITTER_STDS = 2
# Bent copies are shorter, which would extend a component's size range, so its low end is trimmed.
_TRIMMED_SIZE_PERCENTILE = 10
# A negative's mean shape is farther than this from every outline on average, in object lengths.
_MIN_OUTLINE_DISTANCE = 0.04

# Negatives on an object in a wrong pose. Translation is in object lengths.
_WRONG_TRANSLATION_STD = 0.25
_OVERSIZED_SCALE_RANGE = (1.5, 2)
_UNDERSIZED_SCALE_RANGE = (0.4, 1)
_NEGATIVES_PER_REJECTED_DETECTION = 8


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The training data of one category.

    Attributes
    ----------
    images : sequence of TrainingImage
        The loaded and the synthetic images.
    instances : sequence of TrainingInstance
        The instances of `images`, then their augmented copies.
    template : (point_count, 2) ndarray
        The mean shape, which defines template coordinates.
    pose_prior : PosePrior
        The sizes and angles of the original instances.
    point_layout : PointLayout
        The meaning of the points.
    """

    images: Sequence[TrainingImage]
    instances: Sequence[TrainingInstance]
    template: Array
    pose_prior: PosePrior
    point_layout: PointLayout

    def get_component_instances(self, component_index: int) -> list[TrainingInstance]:
        """Return the instances of one mixture component."""
        return [instance for instance in self.instances if instance.component_index == component_index]

    def _group_by_component(self) -> list[list[TrainingInstance]]:
        component_count = 1 + max(instance.component_index for instance in self.instances)
        return [self.get_component_instances(index) for index in range(component_count)]

    @property
    def component_size_ranges(self) -> list[tuple[float, float]]:
        """The minimum and maximum instance size of each mixture component, in pixels."""
        component_sizes = [[instance.pose.size for instance in group] for group in self._group_by_component()]
        has_copies = not self.instances[-1].is_original
        percentile = _TRIMMED_SIZE_PERCENTILE if len(component_sizes) > 1 and has_copies else 0
        return [(float(np.percentile(sizes, percentile)), max(sizes)) for sizes in component_sizes]

    @property
    def angle_jitter(self) -> float:
        """The maximum rotation of a positive window, in degrees; smaller if the instances' angles agree."""
        angle_std = float(compute_angle_difference(self.pose_prior.mean_angle, self.pose_prior.angles).std())
        return min(ANGLE_STEP / 2, _BASE_ANGLE_JITTER + _ANGLE_JITTER_STDS * angle_std)

    @cached_property
    def component_shapes(self) -> list[Array]:
        """The (point_count, 2) mean shape of each mixture component, in template coordinates."""
        return [
            np.mean([instance.shape for instance in group if instance.known_mask.any()], axis=0)
            for group in self._group_by_component()
        ]

    def is_negative(self, image: TrainingImage, windows: Windows) -> Array:
        """Test which windows may be used as negatives.

        For an outline-only category, this excludes the windows whose mean shape runs so close to an
        instance's outline that shape fitting would converge to it.

        Parameters
        ----------
        image : TrainingImage
            One of `images`.
        windows : Windows
            Windows on `image`.

        Returns
        -------
        (window_count,) ndarray of bool
            A subset of `TrainingImage.is_negative`.
        """
        is_negative = image.is_negative(windows, self.template, self.point_layout)
        if not self.pose_prior.allows_mirroring:
            is_negative &= ~windows.mirrored
        if self.point_layout.annotated_point_count or not self.point_layout.outline_point_count:
            return is_negative
        kd_trees = [KDTree(self.point_layout.compute_region(instance.points)) for instance in image.instances]
        for component_index, mean_shape in enumerate(self.component_shapes):
            indices = np.flatnonzero(is_negative & (windows.component_indices == component_index))
            points = windows[indices].transform_points(mean_shape)
            for instance, kd_tree in zip(image.instances, kd_trees, strict=True):
                threshold = _MIN_OUTLINE_DISTANCE * instance.pose.size
                max_distance = 2 * threshold
                distances = kd_tree.query(points, distance_upper_bound=max_distance)[0]
                is_negative[indices] &= np.minimum(distances, max_distance).mean(axis=1) > threshold
        return is_negative

    def select_negatives(self, image: TrainingImage, windows: Windows) -> Windows:
        """Return the `windows` on `image` for which `is_negative` holds."""
        return windows[self.is_negative(image, windows)]

    def sample_negatives(self, component_index: int, count: int, rng: np.random.Generator) -> list[Windows]:
        """Draw negatives at random poses, on instances in wrong poses, and on rejected detections.

        Parameters
        ----------
        component_index : int
            The mixture component of the windows.
        count : int
            The approximate total, split equally between the first two kinds.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        list of Windows
            The negatives of each of `images`.

        Raises
        ------
        ShapefinderError
            If none of the drawn windows is negative.
        """
        count_per_image = ceil(count / (2 * len(self.images)))
        count_per_instance = ceil(count / (2 * len(self.pose_prior.sizes)))
        negatives = []
        for image in self.images:
            image_shape = image.features.pyramid.shape
            poses = [self.pose_prior.sample(image_shape, rng) for _ in range(count_per_image)]
            for instance in image.instances:
                poses += [_sample_wrong_pose(instance.pose, rng) for _ in range(count_per_instance)]
            for rejected in image.rejected:
                corners = np.reshape(rejected.bounds, (2, 2))
                row, column = corners.mean(axis=0)
                size = max(np.ptp(corners, axis=0).max(), 1)
                poses += [
                    replace(self.pose_prior.sample(image_shape, rng), row=row, column=column, size=size)
                    for _ in range(_NEGATIVES_PER_REJECTED_DETECTION)
                ]
            negatives.append(self.select_negatives(image, Windows.from_poses(poses, component_index)))
        if not any(map(len, negatives)):
            raise ShapefinderError(
                "the fully annotated images contain no background to sample negatives from"
            )
        return negatives


def _sample_wrong_pose(pose: Pose, rng: np.random.Generator) -> Pose:
    """Return `pose` reversed, mirrored, rotated, enlarged, or shifted and reduced."""
    pose = jitter_pose(pose, rng)
    shift = pose.size * rng.normal(0, _WRONG_TRANSLATION_STD, 2)
    candidates = [
        replace(pose, angle=pose.angle + 180, mirrored=bool(rng.integers(2))),
        replace(
            pose, angle=rng.choice([pose.angle, 180 - pose.angle, -pose.angle]), mirrored=not pose.mirrored
        ),
        replace(pose, angle=rng.uniform(-180, 180)),
        replace(pose, size=pose.size * rng.uniform(*_OVERSIZED_SCALE_RANGE)),
        replace(
            pose,
            row=pose.row + shift[0],
            column=pose.column + shift[1],
            size=pose.size * rng.uniform(*_UNDERSIZED_SCALE_RANGE),
        ),
    ]
    return candidates[rng.integers(len(candidates))]


def count_jitter_repeats(instances: Sequence[TrainingInstance]) -> int:
    """Return the number of jittered positive windows for each of one component's `instances`."""
    return max(_MIN_JITTER_REPEATS, round(_TARGET_POSITIVE_COUNT / len(instances)))
