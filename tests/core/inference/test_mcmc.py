import numpy as np
import pytest

from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.geometry.polygons import interpolate_outline, orient_anticlockwise, resample_polyline
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.inference.mcmc import sample_outlines
from shapefinder.core.morphometrics.shape_prior import fit_shape_prior

FISH = np.array([[0, -5], [-1.6, -3], [-2.8, -1], [-0.5, 3], [-1.5, 5], [1.5, 5], [0.5, 3], [1.4, -2.5]]) / 10


def sample_fish_outline(seed):
    rng = np.random.default_rng(seed)
    pose = Pose(*rng.normal([60, 80], 6), rng.uniform(75, 90), rng.normal(0, 5))
    outline = interpolate_outline(pose.to_image(FISH + rng.normal(0, 0.01, FISH.shape)))
    return resample_polyline(orient_anticlockwise(outline), 25, closed=True)


@pytest.mark.parametrize("mirrored", [False, True])
def test_sampling_moves_a_misplaced_shape_onto_the_edges(mirrored):
    prior = fit_shape_prior(np.array([sample_fish_outline(seed) for seed in range(12)]))
    expected = prior.reconstruct_in_image(Pose(60, 80, 90, 4, mirrored), np.zeros(1))
    initial = prior.reconstruct_in_image(Pose(62, 78, 94, 7, mirrored), np.zeros(1))
    image = 190 - 110 * compute_coverage(interpolate_outline(expected), (120, 160))
    features = FeaturePyramid(InputImage.from_array(image).build_pyramid(), 90)
    samples = sample_outlines(prior, features, initial, mirrored, step_count=300)
    assert compute_polygon_overlap(initial, expected)[0] < 0.85
    assert compute_polygon_overlap(samples[0], expected)[0] > 0.9
    assert 0.1 < samples.std(axis=0).mean() < 2
