import numpy as np
import pytest
import tifffile

from shapefinder.core.inference.detection import detect
from shapefinder.io.images.reading import read_image
from shapefinder.sample import fish as sample


@pytest.fixture(scope="module")
def reference(model):
    image, _ = sample.draw_fish_image(20)
    return image, detect(model, image)


@pytest.mark.parametrize(
    ("dtype", "max_value"), [("u2", 65535), ("u2", 4095), ("f4", 1), ("f8", 255), ("i2", 4095)]
)
def test_detections_do_not_depend_on_bit_depth(model, reference, tmp_path, dtype, max_value):
    image, expected = reference
    values = image * (max_value / 255)
    tifffile.imwrite(
        tmp_path / "a.tif", (values if dtype[0] == "f" else values.round()).astype(dtype), photometric="rgb"
    )
    actual = detect(model, read_image(tmp_path / "a.tif"))
    assert len(actual) == len(expected) > 0
    for detection in expected:
        nearest = min(actual, key=lambda other: np.abs(other.landmarks - detection.landmarks).max())
        np.testing.assert_allclose(nearest.landmarks, detection.landmarks, atol=0.25)
        assert nearest.score == pytest.approx(detection.score, abs=0.02)
