"""Alignment of any mixture of boxes, outlines and landmarks to one template."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.boxes import Box, compute_bounding_box, compute_box_iou
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.windows import ANGLE_STEP
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.morphometrics.shape_prior import ShapePrior, compute_mirror_order, fit_shape_prior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.training.data.point_sets import (
    PointSet,
    build_point_sets,
    collect_annotated_points,
    has_enough_points,
)

# A kind of annotation is used if this many specimens have it.
_MAX_COLLINEAR_WIDTH = 0.06  # In object lengths.
_MIN_ANNOTATED_SPECIMENS = 2
_MIN_SHAPE_PRIOR_POINT_COUNT = 3
# An outline whose Procrustes residual exceeds this fraction of its sum of squares is used only as a box.
_MAX_RELATIVE_RESIDUAL = 0.7
# A box is represented by a square grid with this many points on each axis.
_BOX_GRID_SIZE = 3
# A placement in a box is kept if its box IoU is at least this fraction of the best placement's.
_MIN_RELATIVE_BOX_IOU = 0.8


@dataclass(frozen=True, eq=False)
class Placement:
    """One correspondence between the template and a specimen.

    Attributes
    ----------
    pose : Pose
        The similarity transform from template coordinates to the image.
    points : (point_count, 2) ndarray
        The specimen's points in image pixels, with the missing ones imputed.
    known_mask : (point_count,) ndarray of bool
        True for the points that were annotated.
    """

    pose: Pose
    points: Array
    known_mask: Array

    @property
    def shape(self) -> Array:
        """The (point_count, 2) `points` in template coordinates."""
        return self.pose.to_template(self.points)


@dataclass(frozen=True, eq=False)
class Alignment:
    """The template of one category, and its placements on each specimen.

    Attributes
    ----------
    point_layout : PointLayout
        The meaning of the template's points.
    template : (point_count, 2) ndarray
        The mean shape: horizontal, centred and of unit length.
    shape_prior : ShapePrior or None
        The prior over the landmarks, or over the outline points if there are none; None with too few points.
    mirror_order : (landmark_count,) ndarray of int
        The permutation that exchanges left and right landmarks.
    placements : list of list of Placement
        For each specimen, the best placement, then the other valid ones.
    is_box_only : list of bool
        For each specimen, whether only its box is used. Appearance must then decide among its placements.
    """

    point_layout: PointLayout
    template: Array
    shape_prior: ShapePrior | None
    mirror_order: Array
    placements: list[list[Placement]]
    is_box_only: list[bool]


def align_specimens(specimens: Sequence[Specimen], scheme: Scheme, parameters: Parameters) -> Alignment:
    """Estimate the template of one category, and each specimen's points and pose relative to it.

    Parameters
    ----------
    specimens : sequence of Specimen
        Each has any of a box, an outline, landmarks and curves.
    scheme : Scheme
        The landmarks, their left-right pairs and the curves.
    parameters : Parameters
        Supplies `outline_points` and `n_modes`.

    Returns
    -------
    Alignment
        With the specimens in the given order.
    """
    annotated_points = np.array([collect_annotated_points(specimen, scheme) for specimen in specimens])
    point_layout = _select_point_layout(specimens, annotated_points, scheme, parameters)
    pairs = scheme.pairs if point_layout.landmark_count else ()
    mirror_order = compute_mirror_order(point_layout.landmark_count, pairs)
    if point_layout.is_boxes_only:
        return _align_boxes([specimen.bounds for specimen in specimens], mirror_order)

    point_sets = build_point_sets(specimens, annotated_points, point_layout)
    shapes = np.array([candidates[0].points for candidates in point_sets if candidates])
    is_mirrored = np.array([candidates[0].is_mirrored for candidates in point_sets if candidates])
    joint_prior = fit_shape_prior(shapes, parameters.n_modes, mirrored=is_mirrored)
    template = joint_prior.template
    shape_prior = _fit_output_prior(shapes, is_mirrored, point_layout, scheme, parameters)

    shape_placements = [
        _place_on_points(joint_prior, candidates, point_layout, mirror_order)
        for candidates in point_sets[: len(specimens)]
    ]
    pose_prior = PosePrior.from_poses([candidates[0].pose for candidates in shape_placements if candidates])
    is_box_only = [not candidates for candidates in shape_placements]
    placements = [
        candidates or _place_in_box(template, pose_prior, specimen.bounds)
        for candidates, specimen in zip(shape_placements, specimens, strict=True)
    ]
    return Alignment(point_layout, template, shape_prior, mirror_order, placements, is_box_only)


def _select_point_layout(
    specimens: Sequence[Specimen], annotated_points: Array, scheme: Scheme, parameters: Parameters
) -> PointLayout:
    """Return a layout with each kind of point that enough specimens have."""
    has_outlines = sum(specimen.outline is not None for specimen in specimens) >= _MIN_ANNOTATED_SPECIMENS
    point_layout = PointLayout(outline_point_count=parameters.outline_points if has_outlines else 0)
    if has_enough_points(annotated_points).sum() < _MIN_ANNOTATED_SPECIMENS:
        return point_layout
    curve_point_counts = tuple(curve.n_points for curve in scheme.curves)
    return replace(point_layout, landmark_count=len(scheme.names), curve_point_counts=curve_point_counts)


def _fit_output_prior(
    shapes: Array, is_mirrored: Array, point_layout: PointLayout, scheme: Scheme, parameters: Parameters
) -> ShapePrior | None:
    """Fit the prior over the points that detections report: the landmarks, or else the outline."""
    if point_layout.annotated_point_count:
        shapes = shapes[:, : point_layout.landmark_count]
    is_usable = has_enough_points(shapes)
    if shapes.shape[1] < _MIN_SHAPE_PRIOR_POINT_COUNT or is_usable.sum() < _MIN_ANNOTATED_SPECIMENS:
        return None
    pairs = scheme.pairs if point_layout.annotated_point_count else ()
    return fit_shape_prior(shapes[is_usable], parameters.n_modes, pairs, is_mirrored[is_usable])


def _place_on_points(
    prior: ShapePrior, point_sets: Sequence[PointSet], point_layout: PointLayout, mirror_order: Array
) -> list[Placement]:
    """Return one specimen's placements; none if it has no points, or only an outline that is an outlier."""
    placements = [_fit_placement(prior, point_set) for point_set in point_sets]
    if not placements:
        return []
    best = placements[0]
    if not point_layout.annotated_point_count and _is_outlier(best.shape, prior.template):
        return []
    if (mirror_order != np.arange(len(mirror_order))).any():
        # A bilaterally symmetric animal equals its mirror image with left and right landmarks exchanged.
        points = np.where(best.known_mask[:, None], best.points, np.nan)
        points[: point_layout.landmark_count] = points[mirror_order]
        points[point_layout.landmark_count :] = np.nan
        if has_enough_points(points):
            placements.append(_fit_placement(prior, PointSet(points, not best.pose.mirrored)))
    elif point_layout.annotated_point_count and np.ptp(prior.template[:, 0]) < _MAX_COLLINEAR_WIDTH:
        # Points on a line do not tell a specimen from its mirror image.
        placements.append(_fit_placement(prior, PointSet(point_sets[0].points, not best.pose.mirrored)))
    return placements


def _fit_placement(prior: ShapePrior, point_set: PointSet) -> Placement:
    points, is_mirrored = point_set
    imputed = prior.impute_missing(points, is_mirrored)
    return Placement(fit_pose(prior.template, imputed, is_mirrored), imputed, ~np.isnan(points[:, 0]))


def _is_outlier(shape: Array, template: Array) -> bool:
    return bool(((shape - template) ** 2).sum() > _MAX_RELATIVE_RESIDUAL * (shape**2).sum())


def _make_box_grid(box: Box, is_mirrored: bool) -> Array:
    """Return a box's grid points in row-major order, with each row reversed if `is_mirrored`."""
    top, left, bottom, right = box
    rows = np.linspace(top, bottom, _BOX_GRID_SIZE)
    first_column, last_column = (right, left) if is_mirrored else (left, right)
    columns = np.linspace(first_column, last_column, _BOX_GRID_SIZE)
    return np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).reshape(-1, 2)


def _align_boxes(boxes: Sequence[Box], mirror_order: Array) -> Alignment:
    """Align a category that has only boxes. The template has their geometric mean aspect ratio."""
    log_aspect_ratios = [np.log((bottom - top) / (right - left)) for top, left, bottom, right in boxes]
    aspect_ratio = np.exp(np.mean(log_aspect_ratios))
    mean_grid = _make_box_grid((-aspect_ratio / 2, -1 / 2, aspect_ratio / 2, 1 / 2), False)
    template = Pose(0, 0, max(aspect_ratio, 1), 90 if aspect_ratio > 1 else 0).to_template(mean_grid)

    def place_on_grid(box: Box, is_mirrored: bool) -> Placement:
        points = _make_box_grid(box, is_mirrored)
        return Placement(fit_pose(template, points, is_mirrored), points, np.ones(len(points), bool))

    placements = [[place_on_grid(box, False), place_on_grid(box, True)] for box in boxes]
    return Alignment(PointLayout(), template, None, mirror_order, placements, [True] * len(boxes))


def _place_in_box(template: Array, pose_prior: PosePrior, box: Box) -> list[Placement]:
    """Fit the template into `box`, mirrored and not, at the probable angles that give the highest IoU."""
    corners = np.reshape(box, (2, 2))
    has_uniform_angle = pose_prior.has_uniform_angle
    angles = pose_prior.list_search_angles(0, ANGLE_STEP) if has_uniform_angle else [pose_prior.mean_angle]
    placements = []
    for angle in angles:
        for is_mirrored in False, True:
            unit_shape = Pose(0, 0, 1, angle, is_mirrored).to_image(template)
            unit_corners = np.reshape(compute_bounding_box(unit_shape), (2, 2))
            size = np.linalg.norm(np.ptp(corners, axis=0)) / np.linalg.norm(np.ptp(unit_corners, axis=0))
            row, column = corners.mean(axis=0) - size * unit_corners.mean(axis=0)
            pose = Pose(float(row), float(column), float(size), float(angle), is_mirrored)
            placements.append(Placement(pose, pose.to_image(template), np.zeros(len(template), bool)))
    ious = np.array(
        [compute_box_iou(compute_bounding_box(placement.points), box) for placement in placements]
    )
    min_iou = _MIN_RELATIVE_BOX_IOU * ious.max()
    return [placement for placement, iou in zip(placements, ious, strict=True) if iou >= min_iou]
