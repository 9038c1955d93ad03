import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder.analysis.landmark_outliers import find_landmark_outliers
from shapefinder.core.geometry.pose import Pose
from shapefinder.sample.fish import FISH_TEMPLATE


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_swapped_and_stray_landmarks_are_found_in_any_pose(seed):
    rng = np.random.default_rng(seed)
    poses = [Pose(*rng.uniform(100, 900, 3), rng.uniform(0, 360), rng.random() < 0.5) for _ in range(15)]
    shapes = FISH_TEMPLATE + rng.normal(0, 0.004, (15, 25, 2))

    def find_outliers():
        return find_landmark_outliers(
            np.array([pose.to_image(shape) for pose, shape in zip(poses, shapes, strict=True)])
        )

    assert find_outliers() == []
    first, second = sorted(rng.choice([0, 3, 5, 8, 10, 12, 16, 19, 22], 2, replace=False))
    shapes[2, [first, second]] = shapes[2, [second, first]]
    shapes[7, stray := rng.integers(24)] += [0.2, 0.1]
    shapes[9, 24] = np.nan
    assert find_outliers() == [
        (2, f"landmarks {first + 1} and {second + 1} may be swapped"),
        (7, f"landmark {stray + 1} is far from its median position"),
    ]
