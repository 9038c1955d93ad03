"""The review table, its keys and the review status, in a real window."""

from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtTest import QTest

from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.project.dataset import build_dataset
from shapefinder.project.records import Status
from shapefinder.project.store import Project

PHOTO_COLUMN, REVIEW_COLUMN = 0, 3


def add_predictions(gui, photo_index, detections):
    frame = gui.navigation.frames[photo_index]
    gui.history.edit_record(lambda record: record.with_predictions(detections), frame)


@pytest.fixture
def review_panel(gui, annotated_directory, samples):
    """Three done photos, one with four detections of scores 0.6 to 0.9, and one with no detection."""
    gui.open_directory(annotated_directory)
    detections = [
        Detection(landmarks=fish.landmarks, category="fish", score=score, pose=Pose(240, 320, 200))
        for fish, score in zip(samples[3][1], (0.6, 0.7, 0.8, 0.9), strict=True)
    ]
    add_predictions(gui, 3, detections)
    add_predictions(gui, 4, [])
    return gui.open_tab("Detect").review


def test_table_shows_each_review_status_and_a_tag_is_no_review(gui, review_panel):
    gui.press_keys("Q", "A")
    point = gui.selection.entry.specimen.landmarks[0]
    gui.drag_on_canvas(point, point + 2, point + 4)
    gui.press_keys("Q")
    annotate_panel = gui.open_tab("Annotate")
    gui.expand_section(annotate_panel.details_section)
    for field, text in (("comment", "bent"), ("tags", "male,big")):
        gui.click_widget(annotate_panel.details.editors[field])
        QTest.keyClicks(annotate_panel.details.editors[field], text)
    gui.open_tab("Detect")
    expected = ["unreviewed"] * 2 + ["no detection", "accepted", "corrected"] + ["manual"] * 12
    assert gui.get_table_texts(REVIEW_COLUMN) == expected
    exported = build_dataset(gui.navigation.project).photos[3].specimens[2]
    assert (exported.comment, exported.review) == ("bent [male, big]", ReviewStatus.UNREVIEWED)

    gui.click_widget(gui.open_tab("Annotate").details.exclude_check_box)
    assert len(build_dataset(gui.navigation.project).photos[3].specimens) == 3


def test_photo_with_no_detection_is_in_the_table_the_queue_and_the_export_message(
    gui, review_panel, tmp_path
):
    assert gui.get_table_texts(PHOTO_COLUMN)[4] == "4.png"
    assert "1 with no detection" in gui.workbench.navigator.summary_label.text()
    gui.export_file(tmp_path / "fish.tps", "TPS, as")
    assert "4.png" in gui.status.text and "4 not reviewed" in gui.status.text

    gui.press_keys("Q", "A", "A", "A", "A")
    assert gui.navigation.frame.name == "4.png" and "No detection here" in gui.status.text
    gui.press_keys("A")
    assert gui.navigation.record.complete and "All are reviewed" in gui.status.text


def test_deleting_several_points_is_one_undo_step_and_a_correction(gui, review_panel):
    gui.press_keys("Q")
    original, layer = gui.selection.entry.specimen.landmarks, gui.canvas.landmarks.layer
    layer.mode, layer.selected_data = "select", set(range(5))
    gui.press_keys("Del")
    entry = gui.read_saved_entries()[0]
    assert np.isnan(entry.specimen.landmarks[:, 0]).sum() == 5 and entry.review is ReviewStatus.CORRECTED
    assert gui.get_table_texts(REVIEW_COLUMN).count("corrected") == 1
    gui.press_keys("Ctrl+Z")
    entry = gui.read_saved_entries()[0]
    np.testing.assert_array_equal(entry.specimen.landmarks, original)
    assert entry.review is ReviewStatus.UNREVIEWED


def test_click_on_a_detection_fills_the_gap_of_its_deleted_landmark(gui, review_panel):
    gui.press_keys("Q")
    point = gui.selection.entry.specimen.landmarks[3]
    gui.right_click_canvas(point)
    gui.click_canvas(point + 3)
    entries = gui.read_saved_entries()
    np.testing.assert_allclose(entries[0].specimen.landmarks[3], point + 3, atol=0.6)
    assert len(entries) == 4 and entries[0].review is ReviewStatus.CORRECTED


def test_slider_and_table_selection_follow_the_session(gui, review_panel):
    slider, table = gui.workbench.panels["Detect"].score_slider, review_panel.table
    for value, expected_count in ((75, 2), (50, 4)):
        slider.setValue(value)
        assert not gui.session.task.is_running
        gui.wait_until_idle()
        assert len(gui.canvas.boxes.layer.data) == expected_count

    for index in (5, 2):
        table.scrollTo(table.model().index(index, 0))
        gui.click_widget(table.viewport(), table.visualRect(table.model().index(index, 0)).center())
        assert (gui.navigation.frame, gui.selection.entry) == table.rows[index]
    gui.viewer.reset_view()
    other = gui.selection.visible_entries[0]
    gui.click_canvas(other.specimen.landmarks[5])
    assert table.rows[table.currentIndex().row()].entry.key == other.key


@pytest.mark.parametrize("part", ["outline", "box"])
def test_detection_without_landmarks_is_corrected_by_its_vertices(gui, photo_directory, part):
    box = (100.0, 100.0, 200.0, 300.0)
    outline = get_box_corners(box) if part == "outline" else None
    gui.open_directory(photo_directory)
    add_predictions(gui, 0, [Detection(box=box, outline=outline, score=0.9, pose=Pose(150, 200, 200))])
    gui.open_tab("Detect")
    gui.press_keys("Q", "C")
    gui.click_canvas([150, 200])
    gui.drag_on_canvas([200, 300], [205, 305], [210, 310])
    gui.press_keys("A")
    (entry,) = gui.read_saved_entries()
    assert entry.review is ReviewStatus.CORRECTED
    assert entry.specimen.bounds == pytest.approx((100, 100, 210, 310), abs=1)
    assert gui.viewer.layers.selection.active.mode == "pan_zoom"


@pytest.mark.parametrize("is_same_photo", [False, True])
def test_undoing_a_rejection_scrolls_back_to_that_detection(gui, photo_directory, is_same_photo):
    gui.open_directory(photo_directory)
    weak = Detection(box=(20, 20, 60, 60), score=0.6, pose=Pose(40, 40, 40))
    strong = replace(weak, box=(400, 400, 440, 440), score=0.9)
    add_predictions(gui, 0, [weak, strong] if is_same_photo else [weak])
    if not is_same_photo:
        add_predictions(gui, 1, [strong])
    gui.open_tab("Detect")
    for key, expected_centre in (("Q", 40), ("R", 420), ("Ctrl+Z", 40)):
        gui.press_keys(key)
        assert gui.viewer.scene.camera.center[1:] == pytest.approx((expected_centre, expected_centre))
    assert gui.navigation.frame_index == 0 and gui.selection.entry.status is Status.PREDICTED


@pytest.mark.parametrize(("name", "format_title"), [("fish.tps", "TPS, as"), ("fish.json", "COCO")])
def test_review_status_survives_export_and_import(gui, review_panel, annotated_directory, name, format_title):
    gui.press_keys("Q", "A")
    gui.export_file(annotated_directory / name, format_title)
    Project(annotated_directory).store.rename(annotated_directory.parent / "old project")
    new_directory = annotated_directory.rename(annotated_directory.with_name("new"))
    gui.import_file(new_directory / name)
    assert gui.get_table_texts(REVIEW_COLUMN) == ["unreviewed"] * 3 + ["accepted"] + ["manual"] * 12
    assert not gui.navigation.project.read_record(("3.png", None)).complete
    gui.press_keys("Q", "A")
    assert gui.get_table_texts(REVIEW_COLUMN).count("accepted") == 2


def test_excluded_detection_leaves_the_queue_and_is_no_hard_negative(gui, review_panel):
    gui.press_keys("Q", "X")
    assert gui.selection.entry.score == 0.7 and gui.get_table_texts(REVIEW_COLUMN).count("excluded") == 1
    photo = build_dataset(gui.navigation.project).photos[3]
    assert (len(photo.specimens), len(photo.excluded), len(photo.rejected)) == (3, 1, 0)
