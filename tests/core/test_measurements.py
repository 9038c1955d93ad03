"""Length, depth and the other measurements of a specimen."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder.core.data.scheme import Distance, Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.morphometrics.measurements import measure
from shapefinder.core.morphometrics.midline import fit_body_axis
from shapefinder.sample.fish import draw_fish_image

ANGLES = np.linspace(0, 2 * np.pi, 200, endpoint=False)
poses = st.builds(
    Pose, st.floats(0, 9000), st.floats(0, 9000), st.floats(0.2, 30), st.floats(-180, 180), st.booleans()
)


@pytest.mark.parametrize("depth", [5, 20, 33, 50, 90])
@settings(max_examples=10)
@given(pose=poses)
def test_length_and_depth_of_an_ellipse_are_its_axes_in_any_pose(depth, pose):
    outline = pose.to_image(np.stack([depth / 2 * np.sin(ANGLES), 50 * np.cos(ANGLES)], axis=1))
    assert fit_body_axis(outline)[:2] == pytest.approx((100 * pose.size, depth * pose.size), rel=0.01)


@pytest.mark.parametrize("bend_degrees", [30, 90, 180, 290])
@pytest.mark.parametrize("expected_depth", [6, 12])
def test_length_follows_a_bent_body(bend_degrees, expected_depth):
    positions, offsets = 50 * np.cos(ANGLES), expected_depth / 2 * np.sin(ANGLES)
    radius = 100 / np.radians(bend_degrees)
    directions = np.stack([np.cos(positions / radius), np.sin(positions / radius)], axis=1)
    length, depth, _ = fit_body_axis((radius + offsets)[:, None] * directions)
    assert length == pytest.approx(100, rel=0.02)
    assert depth == pytest.approx(expected_depth, rel=0.03)


def test_length_is_robust_to_fins():
    for fish in draw_fish_image(1)[1]:
        snout, tail = fish.landmarks[0], fish.landmarks[[10, 12]].mean(axis=0)
        assert measure(fish, Scheme())["length_px"] == pytest.approx(math.dist(snout, tail), rel=0.04)


def test_measurements_without_the_required_points_are_nan():
    corners = np.array([[0.0, 0], [0, 30], [40, 30], [40, 0]])
    names = Scheme.numbered(4).names
    distance_scheme = Scheme(names, distances=(Distance("width", 0, 1),))
    outline_scheme = Scheme(names, outline=(0, 1, 2, 3))
    assert np.isnan(list(measure(Specimen(box=(0, 0, 9, 9)), Scheme(names)).values())).all()

    values = measure(Specimen(landmarks=corners, scale=2), distance_scheme)
    assert (values["length_px"], values["centroid_size_scaled"], values["width_scaled"]) == (50, 100, 60)
    assert np.isnan([values["area_px2"], values["depth_px"], values["perimeter_px"]]).all()
    assert measure(Specimen(landmarks=corners), outline_scheme)["area_px2"] > 1200

    corners[2] = np.nan
    assert np.isnan(list(measure(Specimen(landmarks=corners), outline_scheme).values())).all()
