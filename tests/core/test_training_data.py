"""Properties of mixed-annotation alignment, bending and the assignment of mixture components."""

import logging

import numpy as np
import pytest

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.boxes import compute_bounding_box, compute_box_iou
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.training.data.alignment import Placement, align_specimens
from shapefinder.core.training.data.augmentation import compute_bend_angle, compute_max_bend
from shapefinder.core.training.data.components import assign_components
from shapefinder.core.training.data.instances import TrainingInstance
from shapefinder.core.training.data.warps import sample_bending_warp

ANGLES = np.linspace(0, 2 * np.pi, 120, endpoint=False)
ASYMMETRIC_OUTLINE = np.column_stack(
    [0.15 * np.sin(ANGLES) * (1 + 0.6 * np.cos(ANGLES)) + 0.05 * np.cos(2 * ANGLES), 0.5 * np.cos(ANGLES)]
)
LANDMARKS = ASYMMETRIC_OUTLINE[[0, 15, 40, 60, 100]]
AXIS = np.column_stack([np.zeros(21), np.linspace(-0.5, 0.5, 21)])


def make_bent_instance(bend_angle, is_original=True):
    """Return an instance without pixels, whose points lie on a parabola with `bend_angle` in radians."""
    points = AXIS + np.outer(np.tan(bend_angle / 2) * AXIS[:, 1] ** 2, [1, 0])
    placement = Placement(Pose(0, 0, 1), points, np.ones(len(points), bool))
    return TrainingInstance(Specimen(), (placement,), False, 0, None, None, is_original=is_original)


def make_rectangle(height):
    return np.array([[0, 0], [0, 1], [height, 1], [height, 0]], float)


@pytest.mark.parametrize("seed", range(3))
def test_mixed_annotations_of_one_shape_align_to_the_same_points(seed):
    rng = np.random.default_rng(seed)
    poses = [
        Pose(*rng.uniform(100, 400, 2), rng.uniform(80, 120), rng.normal(0, 3), mirrored=index % 2 == 1)
        for index in range(7)
    ]
    landmarks = [pose.to_image(LANDMARKS) for pose in poses]
    outlines = [np.roll(pose.to_image(ASYMMETRIC_OUTLINE), rng.integers(120), axis=0) for pose in poses]
    specimens = [
        *(Specimen(landmarks=landmarks[index], outline=outlines[index]) for index in (0, 1)),
        *(Specimen(landmarks=landmarks[index]) for index in (2, 3)),
        *(Specimen(outline=outlines[index]) for index in (4, 5)),
        Specimen(box=compute_bounding_box(outlines[6])),
    ]
    alignment = align_specimens(specimens, Scheme.numbered(len(LANDMARKS)), Parameters())

    assert alignment.is_box_only == [False] * 6 + [True]
    best_placements = [placements[0] for placements in alignment.placements]
    for placement, expected_landmarks in zip(best_placements[:6], landmarks, strict=False):
        np.testing.assert_allclose(placement.points[: len(LANDMARKS)], expected_landmarks, atol=1.5)
    for placement, outline in zip(best_placements, outlines, strict=True):
        assert compute_box_iou(compute_bounding_box(placement.points), compute_bounding_box(outline)) > 0.75


@pytest.mark.parametrize("seed", range(10))
def test_bending_preserves_length_and_width(seed):
    warp = sample_bending_warp(3.0, np.random.default_rng(seed))
    bent_axis, bent_edge = warp(AXIS), warp(AXIS + np.array([0.05, 0]))
    assert np.linalg.norm(np.diff(bent_axis, axis=0), axis=1).sum() == pytest.approx(1, rel=0.01)
    np.testing.assert_allclose(np.linalg.norm(bent_edge - bent_axis, axis=1), 0.05, rtol=0.01)
    assert abs(bent_axis - AXIS).max() > 0.001


@pytest.mark.parametrize("bend_angle", [-1.2, 0.0, 0.5])
def test_bend_angle_is_the_angle_between_the_end_tangents(bend_angle):
    assert compute_bend_angle(make_bent_instance(bend_angle).shape) == pytest.approx(bend_angle, abs=1e-9)


def test_only_slender_objects_that_vary_in_bend_are_bent():
    flexible = [make_bent_instance(angle) for angle in (-0.5, 0, 0.5)]
    rigid = [make_bent_instance(angle) for angle in (0.9, 1.0, 1.1)]
    assert compute_max_bend(flexible, make_rectangle(height=0.1)) > 1
    assert compute_max_bend(flexible, make_rectangle(height=0.5)) == 0
    assert compute_max_bend(rigid, make_rectangle(height=0.1)) == 0


@pytest.mark.parametrize("seed", range(3))
def test_distinct_shapes_get_separate_components(seed, caplog):
    rng = np.random.default_rng(seed)
    instances = [make_bent_instance(angle + rng.normal(0, 0.05)) for angle in [-1.5, 1.5] * 30]
    with caplog.at_level(logging.INFO, "shapefinder"):
        labels = [instance.component_index for instance in assign_components(instances, 5, False, rng)]
    assert labels in ([0, 1] * 30, [1, 0] * 30)
    assert "sizes [30, 30]" in caplog.text


@pytest.mark.parametrize(("is_flexible", "expected_count"), [(False, 1), (True, 2)])
def test_copies_justify_more_components_only_for_flexible_objects(is_flexible, expected_count):
    instances = [make_bent_instance(angle, index < 10) for index, angle in enumerate([-1.5, 1.5] * 30)]
    assigned = assign_components(instances, 5, is_flexible, np.random.default_rng(0))
    assert len({instance.component_index for instance in assigned}) == expected_count
