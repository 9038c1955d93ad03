"""The annotation tools, in a real window."""

import shutil

import numpy as np
import pytest
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSlider,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QScrollBar,
)
from skimage.draw import disk

from shapefinder.core.data.scheme import Curve, Distance, Scheme
from shapefinder.plugin.canvas.tools import Tool
from shapefinder.plugin.widgets.controls import Button
from shapefinder.plugin.widgets.scheme_editor import SchemeEditor, SchemeRow
from shapefinder.project.records import LandmarkOrigin
from shapefinder.project.store import Project

SNOUT, TAIL, BELLY = np.array([[100.0, 100], [150, 300], [220, 180]])
MISSING = [np.nan, np.nan]


def assert_landmarks(entry, expected):
    np.testing.assert_allclose(entry.specimen.landmarks, expected, atol=1.2)


def test_controls_have_tooltips_and_disabled_buttons_give_a_reason(gui):
    control_types = (QAbstractButton, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit)
    for title in gui.workbench.titles:
        panel = gui.open_tab(title)
        controls = [
            widget
            for widget in panel.findChildren(control_types)
            if not isinstance(widget, QScrollBar)
            and type(widget) is not QAbstractButton
            and not widget.objectName().startswith("qt_")
        ]
        assert [widget for widget in controls if not widget.toolTip()] == []
        disabled = [
            button for button in panel.findChildren(Button) if button.isVisible() and not button.isEnabled()
        ]
        assert disabled and all(button.toolTip() != button._enabled_tooltip for button in disabled)


def test_place_skip_drag_delete_undo_and_redo_in_one_mode(gui, annotate_panel):
    gui.click_canvas(SNOUT)
    assert annotate_panel.prompt_label.text() == "Click landmark 2 of 3: tail"
    gui.press_keys("K")
    gui.click_canvas(BELLY)
    assert_landmarks(gui.read_saved_entries()[0], [SNOUT, MISSING, BELLY])

    camera = gui.viewer.scene.camera
    centre = camera.center
    gui.drag_on_canvas(BELLY, BELLY + 10, BELLY + 20)
    assert_landmarks(gui.read_saved_entries()[0], [SNOUT, MISSING, BELLY + 20])
    assert camera.center == centre
    gui.drag_on_canvas(TAIL, TAIL + 10, TAIL + 20)
    assert camera.center != centre and len(gui.read_saved_entries()) == 1

    gui.right_click_canvas(SNOUT)
    assert_landmarks(gui.read_saved_entries()[0], [MISSING, MISSING, BELLY + 20])
    gui.press_keys("W", "K")
    gui.click_canvas(TAIL)
    assert_landmarks(gui.read_saved_entries()[1], [MISSING, TAIL, MISSING])
    gui.press_keys("D")
    assert "lacks landmark 3" in gui.status.text and gui.navigation.frame_index == 0

    gui.press_keys("N", "Ctrl+Z", "Ctrl+Z", "Ctrl+Z")
    (entry,) = gui.read_saved_entries()
    assert_landmarks(entry, [SNOUT, MISSING, BELLY])
    gui.press_keys("Ctrl+Shift+Z")
    assert_landmarks(gui.read_saved_entries()[0], [SNOUT, MISSING, BELLY + 20])
    gui.press_keys("D")
    assert gui.workbench.navigator.summary_label.text() == "Photo 2 of 5  ·  1 done"


def test_next_click_fills_the_gap_of_a_deleted_landmark(gui, annotate_panel):
    gui.click_canvas(SNOUT, TAIL, BELLY, SNOUT + 200, TAIL + 200, BELLY + 200)
    gui.right_click_canvas(TAIL)
    assert annotate_panel.prompt_label.text() == "Click landmark 2 of 3: tail"
    gui.press_keys("N", "B")
    gui.click_canvas(TAIL + 30)
    first, _ = gui.read_saved_entries()
    assert_landmarks(first, [SNOUT, TAIL + 30, BELLY])


def test_stray_clicks_are_not_exported(gui, annotate_panel, tmp_path):
    gui.click_canvas(SNOUT, TAIL, BELLY, [400, 50], [420, 600])
    gui.export_file(tmp_path / "fish.tps", "TPS, as")
    assert (tmp_path / "fish.tps").read_text().count("LM=3") == 1
    assert "1 unfinished specimen" in gui.status.text


def test_edits_with_napari_tools_are_saved(gui, annotate_panel):
    layer = gui.canvas.landmarks.layer
    layer.mode = "add"
    gui.click_canvas(SNOUT, TAIL, BELLY)
    layer.mode = "select"
    gui.drag_on_canvas(TAIL, TAIL + 10, TAIL + 20)
    gui.click_canvas(SNOUT)
    gui.press_keys("Del")
    assert_landmarks(gui.read_saved_entries()[0], [MISSING, TAIL + 20, BELLY])
    assert list(layer.features["name"]) == ["tail", "belly"]
    layer.mode = "add"
    gui.click_canvas(SNOUT + 9)
    (entry,) = gui.read_saved_entries()
    assert_landmarks(entry, [SNOUT + 9, TAIL + 20, BELLY])


def test_outlines_boxes_and_curves_join_the_specimen_they_are_drawn_on(gui, annotate_panel):
    tool_buttons = annotate_panel.tool_buttons
    polygon = np.array([[80, 80], [130, 330], [250, 200], [200, 90]])
    gui.click_canvas(SNOUT, TAIL, BELLY)
    gui.click_widget(tool_buttons[Tool.POLYGON])
    gui.click_canvas(*polygon)
    gui.press_keys("Esc")
    gui.click_widget(tool_buttons[Tool.CURVE])
    gui.click_canvas(TAIL + 5, [90, 200], SNOUT + 5)
    gui.press_keys("Esc")
    gui.click_widget(tool_buttons[Tool.BOX])
    gui.drag_on_canvas([300, 300], [350, 350], [400, 420])
    gui.click_widget(tool_buttons[Tool.LASSO])
    angles = np.linspace(0, 6, 14)
    gui.drag_on_canvas(*np.column_stack([200 + 60 * np.cos(angles), 520 + 60 * np.sin(angles)]))

    first, boxed, traced = (entry.specimen for entry in gui.read_saved_entries())
    np.testing.assert_allclose(first.outline, polygon, atol=1.2)
    np.testing.assert_allclose(first.curves[0], [SNOUT, [90, 200], TAIL], atol=1.2)
    np.testing.assert_allclose(boxed.box, (300, 300, 400, 420), atol=1.5)
    np.testing.assert_allclose(np.linalg.norm(traced.outline - [200, 520], axis=1), 60, atol=2)

    gui.click_widget(tool_buttons[Tool.EDIT_OUTLINE])
    gui.click_canvas([160, 180])
    gui.drag_on_canvas(polygon[1], polygon[1] + 10, polygon[1] + 25)
    np.testing.assert_allclose(gui.read_saved_entries()[0].specimen.outline[1], polygon[1] + 25, atol=2)


@pytest.mark.parametrize("is_next_file_corrupt", [False, True])
def test_done_saves_and_zooms_out(gui, annotated_directory, is_next_file_corrupt):
    if is_next_file_corrupt:
        (annotated_directory / "1.png").write_bytes(b"not a photo")
    gui.open_directory(annotated_directory)
    camera = gui.viewer.scene.camera
    gui.open_photo(0)
    full_view = camera.zoom, *camera.center
    gui.click_widget(gui.workbench.navigator.done_check_box)
    gui.selection.go_to_entry(gui.navigation.frame.key, gui.selection.visible_entries[0].key)
    gui.wait_until_idle()
    assert camera.zoom > 1.5 * full_view[0] and not gui.navigation.record.complete

    gui.workbench.panels["Annotate"].done_button.click()
    assert gui.status.text == "" and gui.navigation.frame_index == 1
    record = Project(annotated_directory).read_record(("0.png", None))
    assert record.complete and len(record.entries) == 4
    gui.wait_until_idle()
    if is_next_file_corrupt:
        assert "1.png" in gui.status.text
        gui.press_keys("N")
    assert (camera.zoom, *camera.center) == pytest.approx(full_view)


def test_zoom_requested_for_one_photo_is_not_applied_to_the_next(gui, annotated_directory):
    gui.open_directory(annotated_directory)
    (annotated_directory / "1.png").write_bytes(b"not a photo")
    zoom, key = gui.viewer.scene.camera.zoom, gui.navigation.frames[1].key
    gui.selection.go_to_entry(key, gui.navigation.project.read_record(key).entries[0].key)
    gui.wait_until_idle()
    gui.press_keys("N")
    assert gui.viewer.scene.camera.zoom == pytest.approx(zoom)


def test_zoom_persists_between_photos_but_not_between_directories(gui, photo_directory, tmp_path):
    other_directory = shutil.copytree(photo_directory, tmp_path / "other")
    gui.open_directory(photo_directory)
    camera = gui.viewer.scene.camera
    full_zoom = camera.zoom
    camera.zoom *= 8
    gui.press_keys("N")
    assert camera.zoom == pytest.approx(8 * full_zoom)
    gui.open_directory(other_directory)
    assert camera.zoom == pytest.approx(full_zoom, rel=0.1)


def test_zooming_to_a_single_point_shows_its_surroundings(gui, annotate_panel):
    gui.click_canvas(SNOUT)
    gui.selection.go_to_entry(gui.navigation.frame.key, gui.selection.key)
    top, left, bottom, right = gui.canvas.viewport.get_visible_region()
    assert 32 < min(bottom - top, right - left) < 64


@pytest.mark.parametrize("last_key", ["Return", "D"])
def test_three_clicks_snap_to_a_whole_boundary(gui, last_key):
    image = np.random.default_rng(0).normal(0.2, 0.03, (300, 400))
    image[disk((150, 200), 90)] += 0.5
    gui.viewer.add_image(image)
    gui.wait_until_idle()
    gui.click_widget(gui.workbench.panels["Annotate"].tool_buttons[Tool.SNAP])
    gui.click_canvas(
        *([150 + 90 * np.cos(angle), 200 + 90 * np.sin(angle)] for angle in (0, 2.1, 4.2)), [20, 20]
    )
    gui.press_keys("Ctrl+Z", last_key)
    outline = gui.read_saved_entries()[0].specimen.outline
    assert len(outline) > 20
    np.testing.assert_allclose(np.linalg.norm(outline - [150, 200], axis=1), 90, atol=2)


def test_click_near_the_first_on_a_thin_tail_does_not_close_the_outline(gui, photo_directory):
    gui.open_directory(photo_directory)
    gui.click_widget(gui.workbench.panels["Annotate"].tool_buttons[Tool.SNAP])
    opposite_edge = SNOUT + np.array([5.5 * gui.canvas.viewport.screen_pixel_size, 0])
    gui.click_canvas(SNOUT, TAIL, BELLY, opposite_edge, [103, 50])
    assert len(gui.canvas.draft.clicks) == 5 and not gui.read_saved_entries()
    gui.click_canvas(SNOUT)
    (entry,) = gui.read_saved_entries()
    assert entry.specimen.bounds[1] < 52


@pytest.mark.parametrize("action", ["N", "switch tab", "open directory", "Esc"])
def test_draft_outline_is_saved_on_its_own_photo_unless_discarded(gui, photo_directory, tmp_path, action):
    other_directory = shutil.copytree(photo_directory, tmp_path / "other")
    gui.open_directory(photo_directory)
    gui.click_widget(gui.workbench.panels["Annotate"].tool_buttons[Tool.SNAP])
    gui.click_canvas([100, 100], [100, 200], [200, 150])
    if action == "switch tab":
        gui.open_tab("Train")
    elif action == "open directory":
        gui.open_directory(other_directory)
        assert not gui.read_saved_entries()
    else:
        gui.press_keys(action)
    project = Project(photo_directory)
    project.refresh()
    entry_counts = [(record.name, len(record.entries)) for record in project.list_records()]
    assert entry_counts == ([] if action == "Esc" else [("0.png", 1)])
    assert gui.canvas.draft is None


def test_three_clicks_propose_all_other_landmarks(gui, annotated_directory, samples):
    gui.open_directory(annotated_directory)
    gui.click_widget(gui.workbench.panels["Annotate"].landmark_guide.automatic_check_box)
    expected = samples[3][1][0].landmarks
    for _ in range(3):
        gui.click_canvas(expected[gui.context.tools.placer.next_landmark])
    gui.wait_until(lambda: not gui.read_saved_entries()[0].is_unfinished)
    (entry,) = gui.read_saved_entries()
    assert entry.specimen.category == "fish"
    assert (entry.origins.count(LandmarkOrigin.PLACED), entry.origins.count(LandmarkOrigin.PREDICTED)) == (
        3,
        22,
    )
    errors = np.linalg.norm(entry.specimen.landmarks - expected, axis=1)
    assert errors.mean() < 0.04 * np.linalg.norm(expected[0] - expected[11])


def test_scheme_editor_reorders_points_with_their_landmarks(gui, annotate_panel, tmp_path):
    gui.click_canvas(SNOUT, TAIL, BELLY)
    gui.click_widget(annotate_panel.scheme_button)
    editor = annotate_panel.findChild(SchemeEditor)
    editor.distance_table.set_rows([SchemeRow(("length", "1", "2"))])
    editor.landmark_table.item(2, 0).setText("tail")
    gui.click_widget(editor.ok_button)
    assert "name" in editor.error_label.text() and editor.isVisible()
    editor.landmark_table.item(2, 0).setText("belly")
    editor.landmark_table.item(0, 2).setText("3")
    editor.landmark_table.setCurrentCell(2, 0)
    gui.click_widget(editor.up_button)
    expected = Scheme(
        ("snout", "belly", "tail"), (), ((0, 1),), (Curve("back", 5, 0, 2),), (Distance("length", 0, 2),)
    )
    gui.choose_path(tmp_path / "scheme.json")
    gui.click_widget(editor.save_button)
    gui.click_widget(editor.fish_button)
    assert len(editor.build_scheme().outline) == 25
    gui.click_widget(editor.load_button)
    assert editor.build_scheme() == expected
    gui.click_widget(editor.ok_button)
    assert gui.navigation.scheme == expected
    assert_landmarks(gui.read_saved_entries()[0], [SNOUT, BELLY, TAIL])


def test_done_key_does_not_mark_an_unannotated_photo_as_background(gui, annotate_panel):
    gui.press_keys("D")
    assert not gui.navigation.record.complete and "Nothing is annotated" in gui.status.text
    gui.click_widget(gui.workbench.navigator.done_check_box)
    assert gui.navigation.record.complete
