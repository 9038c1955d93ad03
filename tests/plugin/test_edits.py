"""Geometry edits and outline snapping, without a window."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.draw import ellipse, polygon2mask

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.polygons import interpolate_outline
from shapefinder.core.geometry.pose import Pose
from shapefinder.plugin.canvas.edits import apply_item_edit
from shapefinder.plugin.canvas.items import build_landmark_items, build_outline_items
from shapefinder.plugin.canvas.snapping import snap_outline
from shapefinder.project.records import ImageRecord, SpecimenRecord

POINTS = np.array([[10.0, 10], [30, 50], [12, 90]])


def create_detection(**geometry):
    return Detection(score=0.9, pose=Pose(20, 50, 80), **geometry)


@pytest.mark.parametrize("is_segmented", [False, True])
def test_moving_a_landmark_updates_only_an_interpolated_outline(is_segmented):
    scheme = Scheme(("a", "b", "c"), outline=(0, 1, 2))
    outline = interpolate_outline(POINTS) + is_segmented
    entry = SpecimenRecord.from_specimen(create_detection(landmarks=POINTS, outline=outline))
    item = build_landmark_items([entry], None)[0]
    (edited,) = apply_item_edit(
        ImageRecord("a", entries=(entry,)), item, np.array([[0.0, 5]]), scheme
    ).entries
    np.testing.assert_array_equal(edited.specimen.outline[0], POINTS[0] + 1 if is_segmented else [0, 5])


@pytest.mark.parametrize("is_detection", [False, True])
def test_dragging_a_vertex_moves_its_neighbours_only_on_a_predicted_outline(is_detection):
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    circle = 200 + 400 / (2 * np.pi) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )  # A vertex per pixel.
    entry = SpecimenRecord.from_specimen((create_detection if is_detection else Specimen)(outline=circle))
    dragged = circle.astype(np.float32).astype(float)
    dragged[0, 0] += 5
    (item,) = build_outline_items([entry], None)
    (edited,) = apply_item_edit(ImageRecord("a", entries=(entry,)), item, dragged, Scheme()).entries
    displacements = (edited.specimen.outline - circle)[[0, 10, -10, 20, 200], 0]
    np.testing.assert_allclose(displacements, [5, 2.5 * is_detection, 2.5 * is_detection, 0, 0], atol=0.01)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("background", "body", "eye"), [(130, 110, 10), (20, 60, 250)])
def test_snapped_outline_includes_the_eyes_of_a_low_contrast_animal(direction, background, body, eye):
    animal, eyes = np.zeros((2, 120, 240), bool)
    eyes[ellipse(47, 42, 8, 11)] = eyes[ellipse(73, 42, 8, 11)] = True
    animal[ellipse(60, 130, 7, 90)] = animal[ellipse(60, 55, 18, 28)] = animal[eyes] = True
    sharp_image = np.select([eyes, animal], [eye, body], background).astype(float)
    image = np.random.default_rng(0).normal(gaussian_filter(sharp_image, 1.5), 2)
    clicks = np.array([[60.0, 27], [53, 95], [54, 170], [60, 220], [66, 170], [67, 95]])
    mask = polygon2mask(image.shape, snap_outline(image, clicks[::direction]))
    assert mask[eyes].all()
    assert (mask & animal).sum() / (mask | animal).sum() > 0.9
