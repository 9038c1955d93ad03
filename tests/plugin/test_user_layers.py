"""The user's own layers: importing them, and leaving their keys to napari."""

import numpy as np
import pytest

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.core.geometry.pose import Pose
from shapefinder.project.dataset import build_dataset

A, B, C = np.array([[100.0, 100], [150, 300], [220, 180]])


def import_points(gui, panel, points, **attributes):
    gui.viewer.add_points(points, **attributes)
    gui.expand_section(panel.existing_section)
    gui.click_widget(panel.existing.import_layer_button)


def test_layers_are_imported_frame_by_frame(gui):
    gui.viewer.open_sample("napari-shapefinder", "annotated_fish")
    labels = np.zeros((8, 240, 320), int)
    labels[6, 20:40, 30:80] = 7
    gui.viewer.add_labels(labels, scale=(1, 2, 2), translate=(0, 0.5, 0.5))
    panel = gui.workbench.panels["Annotate"]
    gui.expand_section(panel.existing_section)
    for index in (1, 0, 0, 2):
        panel.existing.layer_list.setCurrentIndex(index)
        gui.click_widget(panel.existing.import_layer_button)
    photos = build_dataset(gui.navigation.project, gui.navigation.frames).photos
    assert [len(photo.specimens) for photo in photos] == [4, 4, 4, 4, 4, 1]
    assert gui.navigation.scheme.names[0] == "snout"
    for fish in (fish for photo in photos[:5] for fish in photo.specimens):
        np.testing.assert_allclose(fish.outline[0], fish.landmarks[0], atol=1e-3)
    assert photos[5].specimens[0].bounds == pytest.approx((39.5, 59.5, 79.5, 159.5))


@pytest.mark.parametrize(
    ("points", "attributes"),
    [
        ([C, A, B, C + 50, A + 50, B + 50], {"metadata": {"scheme": Scheme(("Belly", "snout", "tail"))}}),
        (
            [C, A, B, B + 50, C + 50, A + 50],
            {"features": {"name": ["Belly", "snout", "tail", "tail", "belly", "snout"]}},
        ),
        ([A, B, C, A + 50, B + 50, C + 50], {"features": {"name": 3 * ["big"] + 3 * ["small"]}}),
    ],
)
def test_points_are_matched_to_landmarks_by_name(gui, annotate_panel, points, attributes):
    import_points(gui, annotate_panel, points, **attributes)
    assert gui.navigation.scheme.names == ("snout", "tail", "belly")
    landmarks = [entry.specimen.landmarks for entry in gui.read_saved_entries()]
    np.testing.assert_allclose(landmarks, [[A, B, C], [A + 50, B + 50, C + 50]])
    gui.press_keys("Ctrl+Z")
    assert not gui.read_saved_entries()


@pytest.mark.parametrize(
    ("attributes", "expected_message"),
    [
        ({"features": {"label": ["snout", "snout", "tail", "tail", "belly", "belly"]}}, "each name once"),
        ({"metadata": {"scheme": Scheme(("tail", "snout", "vent"))}}, "'tail' as landmark 1"),
    ],
)
def test_points_with_conflicting_names_are_rejected(gui, annotate_panel, attributes, expected_message):
    import_points(gui, annotate_panel, [A, A + 50, B, B + 50, C, C + 50], **attributes)
    assert gui.status.is_error and expected_message in gui.status.text
    assert not gui.read_saved_entries()


def test_keys_go_to_napari_on_a_user_shapes_layer(gui, photo_directory):
    gui.open_directory(photo_directory)
    shapes = gui.viewer.add_shapes()
    gui.press_keys("D")
    assert shapes.mode == "direct" and gui.navigation.frame_index == 0 and not gui.navigation.record.complete

    detection = Detection(box=(100, 100, 200, 300), score=0.9, pose=Pose(150, 200, 200))
    gui.history.edit_record(lambda record: record.with_predictions([detection]))
    gui.open_tab("Detect")
    gui.click_canvas([150, 200])
    gui.viewer.layers.selection.active = shapes
    gui.press_keys("R")
    assert shapes.mode == "add_rectangle" and gui.selection.entry.review is ReviewStatus.UNREVIEWED

    shapes.mode = "pan_zoom"
    gui.click_canvas([150, 200])
    gui.press_keys("R")
    assert shapes.mode == "pan_zoom" and not gui.selection.visible_entries


def test_undo_on_a_user_labels_layer_reverts_the_paint_stroke(gui, annotate_panel):
    gui.click_canvas(A)
    labels = gui.viewer.add_labels(np.zeros((480, 640), np.uint8))
    gui.press_keys("P")
    gui.drag_on_canvas(B, B + 10, B + 20)
    assert labels.data.any()
    gui.press_keys("Ctrl+Z")
    assert not labels.data.any() and len(gui.read_saved_entries()) == 1


def test_only_unbound_keys_are_used_on_a_user_image_layer(gui, samples):
    image = gui.viewer.add_image(np.stack([samples[0][0][..., 0] / 2] * 2), contrast_limits=(0, 255))
    gui.open_photo(0)
    detection = Detection(box=(100, 100, 200, 300), score=0.9, pose=Pose(150, 200, 200))
    gui.history.edit_record(lambda record: record.with_predictions([detection]))
    gui.open_tab("Detect")
    gui.press_keys("Q")
    gui.viewer.layers.selection.active = image
    gui.press_keys("C")
    assert image.contrast_limits[1] < 128 and gui.context.tools.tool == "review"
    gui.press_keys("N")
    assert gui.navigation.frame_index == 1
