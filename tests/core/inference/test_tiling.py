from itertools import combinations, product
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from shapefinder import Detection, ShapefinderError
from shapefinder.core.data.specimen_overlap import compute_iou, is_same_object
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.tiling import detect_tiled, plan_tiles
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.images.reading import open_image
from shapefinder.sample.fish import draw_fish_image

DETECT = "shapefinder.core.inference.tiling.detect"
STUB_MODEL = SimpleNamespace(size_range=(20, 20), max_shadow_ratio=1, compute_finest_step=lambda search: 1)


def detect_squares(model, image, search, intensity_range=None):
    """A stub detector. Like the real one, it reports truncated objects, and centres vary between tiles."""
    rng = np.random.default_rng(image.shape)
    white = intensity_range[1] if intensity_range else image.max()
    detections = []
    for rows, columns in ndimage.find_objects(ndimage.label(image)[0]):
        box = (rows.start, columns.start, rows.stop, columns.stop)
        corners = np.reshape(box, (2, 2))
        pose = Pose(*corners.mean(axis=0) + rng.uniform(-3, 3, 2), 20)
        score = image[rows, columns].max() / white
        detections.append(Detection(box=box, score=score, pose=pose, curves=(corners,), fragments=(corners,)))
    return detections


@given(st.integers(1, 300), st.integers(1, 300), st.integers(20, 200), st.integers(0, 40))
def test_tile_cores_cover_each_pixel_once(row_count, column_count, tile_size, margin):
    counts = np.zeros((row_count, column_count), int)
    for tile in plan_tiles(row_count, column_count, tile_size, margin):
        counts[np.ix_(tile.rows, tile.columns)] += 1
    assert (counts == 1).all()


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), tile_size=st.integers(25, 150))
def test_no_object_is_lost_duplicated_or_truncated_at_a_seam(seed, tile_size):
    rng = np.random.default_rng(seed)
    image, intensities = np.zeros((300, 360), np.uint16), {}
    for origin in product(range(0, 300, 30), range(0, 360, 30)):
        top, left = origin + rng.integers(0, 9, 2)
        intensity = rng.integers(1, 4096)
        image[top : top + 20, left : left + 20] = intensities[top, left, top + 20, left + 20] = intensity
    with patch(DETECT, detect_squares):
        detections = run_to_completion(detect_tiled(STUB_MODEL, image, tile_size=tile_size))
    expected_scores = sorted(np.array([*intensities.values()]) / image.max(), reverse=True)
    assert sorted(detection.box for detection in detections) == sorted(intensities)
    assert [detection.score for detection in detections] == expected_scores
    for detection in detections:
        assert tuple(detection.curves[0].ravel()) == tuple(detection.fragments[0].ravel()) == detection.box


def test_all_tiles_share_one_intensity_range():
    image = np.zeros((300, 300), np.float32)
    image[10, 10], image[290, 290], image[150, 150] = -7, 5, np.nan
    with patch(DETECT, return_value=[]) as detect:
        run_to_completion(detect_tiled(STUB_MODEL, image, tile_size=50))
    assert {call.kwargs["intensity_range"] for call in detect.call_args_list} == {(-7, 5)}


def test_a_blank_image_gives_no_detections():
    with patch(DETECT, detect_squares):
        assert run_to_completion(detect_tiled(STUB_MODEL, np.zeros((300, 300)), tile_size=50)) == []


def test_closing_the_generator_cancels_the_remaining_tiles():
    with patch(DETECT, side_effect=detect_squares) as detect:
        steps = detect_tiled(STUB_MODEL, np.ones((3000, 3000), np.uint8), threads=1, tile_size=60)
        next(step for step in steps if step.stage == "Detecting" and step.fraction)
        steps.close()
    assert detect.call_count < 2500


def test_tiled_detection_in_a_lazy_image_matches_whole_image_detection(model, tmp_path):
    images = [draw_fish_image(seed)[0] for seed in (6, 7, 8, 9)]
    mosaic = np.vstack([np.hstack(images[:2]), np.hstack(images[2:])]).astype(np.uint16) * 16
    tifffile.imwrite(tmp_path / "mosaic.tif", mosaic, tile=(256, 256), photometric="rgb")
    whole = run_to_completion(detect_tiled(model, mosaic))
    tiled = run_to_completion(detect_tiled(model, open_image(tmp_path / "mosaic.tif"), tile_size=430))
    confident = [detection for detection in whole if detection.score > 0.9]
    assert len(confident) >= 12
    assert not any(is_same_object(*pair) for pair in combinations(tiled, 2))
    for detection in tiled:
        assert detection.score <= 0.9 or any(is_same_object(detection, other) for other in whole)
    for expected in confident:
        match = max(tiled, key=lambda detection: compute_iou(detection, expected))
        assert np.linalg.norm(match.landmarks - expected.landmarks, axis=1).mean() < 0.02 * expected.pose.size
        assert match.pose.column == pytest.approx(expected.pose.column, abs=3)


def test_tiles_without_a_finite_value_are_skipped(model):
    image = draw_fish_image(6)[0].astype(np.float32)
    padded = np.pad(image, ((0, 0), (0, 2000), (0, 0)), constant_values=np.nan)
    expected_count = len(run_to_completion(detect_tiled(model, image)))
    assert len(run_to_completion(detect_tiled(model, padded, tile_size=660))) == expected_count
    with pytest.raises(ShapefinderError, match="no finite pixel"):
        run_to_completion(detect_tiled(model, padded * np.nan, tile_size=660))
