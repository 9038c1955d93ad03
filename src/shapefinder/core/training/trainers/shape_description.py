"""Describing a category's shape, poses and boxes from its instances."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.geometry.boxes import compute_bounding_box, compute_box_iou
from shapefinder.core.models.shape_description import MIRRORED_BOX_ORDER, ShapeDescription
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.training.data.alignment import Alignment
from shapefinder.core.training.data.instances import TrainingInstance
from shapefinder.core.training.data.symmetry import find_symmetry_axis

# Uniform padding replaces proportional margins only if it raises the mean IoU by this much.
_MIN_PADDING_GAIN = 0.02


def describe_shape(alignment: Alignment, originals: Sequence[TrainingInstance]) -> ShapeDescription:
    """Return the shape description for the aligned `originals`, which exclude augmented copies."""
    layout, mirror_log_odds = alignment.point_layout, 0.0
    mirrored_count = sum(instance.pose.mirrored for instance in originals)
    if layout.annotated_point_count:
        # With add-one smoothing.
        mirror_log_odds = float(np.log((mirrored_count + 1) / (len(originals) - mirrored_count + 1)))
    symmetry_axis = find_symmetry_axis(originals, alignment.template, layout.landmark_count)
    pose_prior = PosePrior.from_poses([instance.pose for instance in originals])
    shape = ShapeDescription(
        point_layout=layout,
        template=alignment.template,
        pose_prior=replace(pose_prior, allows_mirroring=symmetry_axis is None or mirrored_count > 0),
        shape_prior=alignment.shape_prior,
        mirror_order=alignment.mirror_order,
        mirror_log_odds=mirror_log_odds,
        box_margins=np.zeros(4),
        symmetry_axis=symmetry_axis,
    )
    return _fit_box_margins(shape, [instance for instance in originals if not instance.is_box_only])


def _fit_box_margins(shape: ShapeDescription, instances: Sequence[TrainingInstance]) -> ShapeDescription:
    """Return `shape` with the median gap between the instances' points and their annotated boxes.

    The gap is proportional to each extent, or else uniform, which suits a thin object at any angle.
    """
    if not instances:
        return shape
    specimens = [instance.specimen for instance in instances]
    point_sets = [
        instance.points if specimen.outline is None else specimen.outline
        for instance, specimen in zip(instances, specimens, strict=True)
    ]
    tight_boxes = np.array([compute_bounding_box(points) for points in point_sets])
    boxes = np.array([specimen.bounds for specimen in specimens])
    mirrored = np.array([instance.pose.mirrored for instance in instances])
    gaps = (boxes - tight_boxes) * [-1, -1, 1, 1]
    extents = np.maximum(tight_boxes[:, 2:] - tight_boxes[:, :2], 1)
    margins = gaps / np.tile(extents, 2)
    margins = np.where(mirrored[:, None], margins[:, MIRRORED_BOX_ORDER], margins)
    proportional = replace(shape, box_margins=np.median(margins, axis=0))
    padded = replace(shape, box_padding=float(np.median(gaps / np.linalg.norm(extents, axis=1)[:, None])))

    def compute_mean_iou(candidate: ShapeDescription) -> float:
        return float(
            compute_box_iou(candidate.compute_boxes(tight_boxes.reshape(-1, 2, 2), mirrored), boxes).mean()
        )

    return (
        padded
        if compute_mean_iou(padded) > compute_mean_iou(proportional) + _MIN_PADDING_GAIN
        else proportional
    )
