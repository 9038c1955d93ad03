"""The symmetry axis and the box margins that are estimated from a category's instances."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.draw import polygon2mask

from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import AnnotatedImage, Specimen
from shapefinder.core.geometry.boxes import compute_bounding_box, compute_box_iou
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.data.alignment import align_specimens
from shapefinder.core.training.data.instances import list_instances
from shapefinder.core.training.data.loading import Resolutions, load_training_images
from shapefinder.core.training.trainers.shape_description import describe_shape

IMAGE_SHAPE = (240, 240)
# The base, three lobes with the sinuses between them, and the tip. The midrib lies on row 0.
HALF_LEAF = np.array(
    [(0, -0.5), (0.35, -0.45), (0.2, -0.2), (0.45, 0), (0.15, 0.1), (0.25, 0.3), (0, 0.5)], float
)
MIRRORED_HALF = HALF_LEAF[-2:0:-1] * (-1, 1)
LEAF = np.vstack([HALF_LEAF, MIRRORED_HALF])
ROD = np.column_stack([[0, 0.02, 0.03, 0.01, 0], np.linspace(-0.5, 0.5, 5)])


def sample_poses(max_angle):
    rng = np.random.default_rng(0)
    return [
        Pose(*rng.uniform(110, 130, 2), rng.uniform(120, 150), angle)
        for angle in np.linspace(-max_angle, max_angle, 8)
    ]


def draw_example(silhouette, specimen, rng):
    pixels = gaussian_filter(200 - 130.0 * polygon2mask(IMAGE_SHAPE, silhouette), 1)
    pixels += rng.normal(0, 3, IMAGE_SHAPE)
    return AnnotatedImage(ArrayFrame(pixels.astype(np.uint8), name="drawing"), (specimen,))


def describe_drawings(silhouettes, specimens):
    rng = np.random.default_rng(0)
    examples = [draw_example(*pair, rng) for pair in zip(silhouettes, specimens, strict=True)]
    alignment = align_specimens(specimens, Scheme.numbered(len(specimens[0].landmarks)), Parameters())
    loading = load_training_images(
        examples, [[specimen] for specimen in specimens], alignment, Resolutions.from_alignment(alignment)
    )
    return describe_shape(alignment, list_instances(run_to_completion(loading)))


@pytest.mark.parametrize(
    ("silhouette", "landmarks", "expected_axis"),
    [
        pytest.param(LEAF, HALF_LEAF, {0, 6}, id="half annotated"),
        pytest.param(LEAF, LEAF, None, id="fully annotated"),
        pytest.param(HALF_LEAF, HALF_LEAF, None, id="no other half"),
        pytest.param(np.vstack([HALF_LEAF, [(-0.4, 0.5), (-0.05, 0)]]), HALF_LEAF, None, id="asymmetric"),
    ],
)
def test_only_landmarks_on_half_of_a_symmetric_specimen_give_an_axis(silhouette, landmarks, expected_axis):
    poses = sample_poses(max_angle=15)
    specimens = [Specimen(landmarks=pose.to_image(landmarks)) for pose in poses]
    shape = describe_drawings([pose.to_image(silhouette) for pose in poses], specimens)
    assert (shape.symmetry_axis and set(shape.symmetry_axis)) == expected_axis
    assert shape.pose_prior.allows_mirroring == (expected_axis is None)
    region = shape.compute_object_regions(specimens[0].landmarks)
    expected_box = compute_bounding_box(poses[0].to_image(LEAF if expected_axis else landmarks))
    assert compute_box_iou(compute_bounding_box(region), expected_box) > 0.8


@pytest.mark.parametrize("is_uniform", [True, False])
def test_boxes_of_a_thin_object_are_reproduced_at_every_angle(is_uniform):
    points = np.array([pose.to_image(ROD) for pose in sample_poses(max_angle=90)])
    extents = np.ptp(points, axis=1)
    gaps = 0.08 * (np.linalg.norm(extents, axis=1, keepdims=True) if is_uniform else extents)
    boxes = np.hstack([points.min(axis=1) - gaps, points.max(axis=1) + gaps])
    specimens = [Specimen(box=tuple(box), landmarks=rod) for box, rod in zip(boxes, points, strict=True)]
    shape = describe_drawings(points, specimens)
    assert shape.box_padding == pytest.approx(0.08 * is_uniform)
    np.testing.assert_allclose(shape.compute_boxes(points, np.zeros(len(points), bool)), boxes, atol=0.01)
