"""Training, detection and shape analysis, in a real window."""

import shutil
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from qtpy.QtCore import QPoint
from qtpy.QtTest import QTest

from shapefinder.core.data.scheme import Scheme
from shapefinder.core.runtime.progress import Progress
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.plugin.demo import open_demo
from shapefinder.plugin.opening import open_model, open_workbench
from shapefinder.plugin.widgets.scheme_editor import SchemeEditor
from shapefinder.plugin.workbench import Workbench
from shapefinder.project.records import LandmarkOrigin, Status
from shapefinder.project.store import Project
from shapefinder.sample.files import write_sample

TRAIN_STEPS = "shapefinder.workflows.train.train_steps"
REVIEW_COLUMN = 3


def compute_errors(landmark_sets, true_fish):
    """Return, for each true fish, the mean error of the nearest landmark set as a fraction of its length."""
    return [
        min(np.linalg.norm(points - fish.landmarks, axis=1).mean() for points in landmark_sets)
        / np.linalg.norm(fish.landmarks[0] - fish.landmarks[11])
        for fish in true_fish
    ]


def test_annotate_import_train_detect_correct_retrain_and_export(
    gui, photo_directory, annotations, samples, model, tmp_path, monkeypatch
):
    calls = []

    def train_steps(examples, scheme, parameters, previous, *_, **__):
        calls.append((sum(not fish.ignored for example in examples for fish in example.specimens), previous))
        yield Progress("Training", 0.5, objective=1.0)
        return replace(model)

    monkeypatch.setattr(TRAIN_STEPS, train_steps)
    gui.open_directory(photo_directory)
    annotate_panel = gui.open_tab("Annotate")
    gui.click_widget(annotate_panel.scheme_button)
    editor = annotate_panel.findChild(SchemeEditor)
    gui.click_widget(editor.fish_button)
    gui.click_widget(editor.ok_button)
    gui.activate_window()
    gui.press_keys("N", "N")
    gui.click_canvas(*samples[2][1][0].landmarks)
    assert compute_errors([gui.read_saved_entries()[0].specimen.landmarks], samples[2][1][:1])[0] < 0.005

    # The imported file also holds the fish that was just clicked, which must not be duplicated.
    write_annotations(annotations, tmp_path / "old.tps")
    gui.import_file(tmp_path / "old.tps")
    train_panel = gui.open_train_tab()
    gui.wait_until(lambda: train_panel.summary.count == 12)
    gui.click_widget(train_panel.train_button)
    first_model = gui.session.active_model.model
    assert gui.navigation.project.model_path.exists() and len(train_panel.tree_view.diagram.strokes) > 12

    gui.click_widget(gui.open_tab("Detect").detect_all_button)
    gui.press_keys("Q", "C")
    photo_index, landmarks = gui.navigation.frame_index, gui.selection.entry.specimen.landmarks
    point = landmarks[np.linalg.norm(landmarks - gui.viewer.scene.camera.center[1:], axis=1).argmin()]
    gui.drag_on_canvas(point, point + 1, point + 2)
    assert LandmarkOrigin.CORRECTED in gui.selection.entry.origins
    corrected = gui.selection.entry.specimen.landmarks
    gui.press_keys("A", "A")
    assert (
        sorted(gui.get_table_texts(REVIEW_COLUMN))
        == ["accepted", "corrected"] + ["manual"] * 12 + ["unreviewed"] * 6
    )

    gui.click_widget(gui.open_train_tab().train_button)
    assert calls == [(12, None), (14, first_model)] and gui.session.active_model.model is not first_model

    gui.click_widget(gui.open_tab("Detect").detect_all_button)
    gui.export_file(tmp_path / "all.tps", "TPS, as")
    photos = read_annotations(tmp_path / "all.tps", photo_directory).photos
    assert [len(photo.specimens) for photo in photos] == [4] * 5
    for photo, (_, true_fish) in zip(photos, samples, strict=True):
        assert max(compute_errors([fish.landmarks for fish in photo.specimens], true_fish)) < 0.03
    assert any(np.allclose(fish.landmarks, corrected, atol=0.01) for fish in photos[photo_index].specimens)


def test_detections_align_with_a_transformed_image_layer(gui, model_path, samples):
    image, true_fish = samples[3]
    layers = gui.viewer.layers
    layer = gui.viewer.add_image(image, scale=(0.1, 0.1), translate=(30, -8), rotate=25, units=("mm", "mm"))
    open_model(model_path)
    panel = gui.workbench.panels["Detect"]
    gui.wait_until_idle()
    gui.click_widget(panel.detect_button)
    boxes, outlines, points = (layers[name] for name in ("boxes", "outlines", "landmarks"))
    assert len(boxes.data) == len(outlines.data) == 4 and boxes.features["score"].min() >= 0.5
    image_points = np.array([layer.world_to_data(points.data_to_world(point)) for point in points.data])
    assert max(compute_errors(image_points.reshape(4, 25, 2), true_fish)) < 0.03
    assert list(points.features["name"][:2]) == ["snout", "forehead"]

    gui.expand_section(panel.advanced_section)
    gui.click_widget(panel.fragments_check_box)
    gui.click_widget(panel.boundaries_check_box)
    gui.wait_until(lambda: "boundaries" in layers)
    # A briefly trained model may match no fragment at all.
    fragments = (np.empty((0, 2)), true_fish[0].outline[:9])
    for entry in gui.selection.visible_entries:
        gui.history.edit_entry(entry.key, lambda entry: entry.with_fields(fragments=fragments))
    gui.wait_until_idle()
    np.testing.assert_allclose(layers["fragments"].data, [fragments[1]] * 4, atol=0.1)
    boundaries = layers["boundaries"]
    centre = boundaries.data_to_world((np.array(boundaries.data.shape) - 1) / 2)
    np.testing.assert_allclose(layer.world_to_data(centre), [239.5, 319.5], atol=boundaries.scale[0] / 0.1)


def test_rejection_survives_a_new_run(gui, detect_panel):
    gui.click_widget(detect_panel.detect_button)
    gui.press_keys("Q")
    rejected_key = gui.selection.key
    gui.press_keys("R")
    gui.click_widget(detect_panel.detect_button)
    entries = gui.read_saved_entries()
    assert sum(entry.is_visible(0.5) for entry in entries) == 3
    assert [entry.key for entry in entries if entry.status is Status.REJECTED] == [rejected_key]


def test_detection_in_a_region_and_in_all_frames(gui, model_path, samples):
    gui.viewer.add_image(np.stack([samples[3][0], samples[4][0]]), rgb=True)
    open_model(model_path)
    panel, fish = gui.workbench.panels["Detect"], samples[3][1][0]
    gui.open_photo(0)
    gui.selection.request_zoom(fish.bounds)
    gui.expand_section(panel.advanced_section)
    gui.click_widget(panel.region_button)
    landmark_sets = [entry.specimen.landmarks for entry in gui.selection.visible_entries]
    assert len(landmark_sets) < 4 and compute_errors(landmark_sets, [fish])[0] < 0.03
    gui.click_widget(panel.stack_button)
    assert sorted(row.frame.frame for row in panel.review.table.rows) == [0] * 4 + [1] * 4


def test_model_with_another_landmark_count_is_rejected(gui, photo_directory, model_path):
    Project(photo_directory).set_scheme(Scheme.numbered(2))
    gui.open_directory(photo_directory)
    gui.click_canvas([50, 50])
    open_model(model_path)
    gui.click_widget(gui.workbench.panels["Detect"].detect_button)
    assert gui.status.text == "The model has 25 landmarks, but this project has 2."
    assert len(gui.read_saved_entries()) == 1


@pytest.mark.parametrize("ending", ["cancel", "failure", "widget closed"])
def test_interrupted_training_keeps_a_valid_model(gui, detect_panel, monkeypatch, model, ending):
    may_finish, is_closed = Event(), Event()

    def train_steps(*_, **__):
        try:
            while not may_finish.wait(0.05):
                yield Progress("Running", 0.5)
            if ending == "failure":
                raise MemoryError
            return model
        finally:
            is_closed.set()

    monkeypatch.setattr(TRAIN_STEPS, train_steps)
    task, active_model, path = gui.session.task, gui.session.active_model, gui.navigation.project.model_path
    previous_model, previous_inode = active_model.model, path.stat().st_ino
    gui.click_widget(gui.open_train_tab().train_button, wait=False)
    gui.wait_until(lambda: task.progress.stage == "Running")
    if ending == "cancel":
        gui.click_widget(gui.workbench.footer.cancel_button)
    else:
        if ending == "widget closed":
            gui.viewer.window.remove_dock_widget(gui.workbench)
            gui.workbench.deleteLater()
            QTest.qWait(50)
        may_finish.set()
    gui.wait_until(lambda: is_closed.is_set() and not task.is_running)
    if ending == "widget closed":
        assert open_workbench(gui.viewer).context.session is gui.session
        assert active_model.model is not previous_model and path.stat().st_ino != previous_inode
    else:
        assert active_model.model is previous_model and path.stat().st_ino == previous_inode
        assert gui.status.is_error == (ending == "failure")


def test_problem_line_opens_its_specimen(gui, annotated_directory):
    gui.open_directory(annotated_directory)
    gui.open_photo(1)
    key = gui.navigation.record.entries[2].key
    gui.selection.select_entry(key)
    points = gui.selection.entry.specimen.landmarks
    gui.history.edit_entry(
        key, lambda entry: entry.with_point(3, points[21], 25).with_point(21, points[3], 25)
    )
    gui.press_keys("N")
    train_panel = gui.open_train_tab()
    (problem,) = train_panel.summary.problems
    assert problem.text.startswith("1.png") and "landmarks 4 and 22 may be swapped" in problem.text
    gui.click_widget(train_panel.problem_list.viewport(), QPoint(8, 8))
    assert (gui.navigation.frame_index, gui.selection.key) == (1, key)


def test_evaluate_shows_its_results_and_saves_a_report(
    gui, detect_panel, stub_train_steps, sample_directory, tmp_path
):
    panel = gui.open_train_tab()
    panel.learning_curve_check_box.setChecked(False)
    gui.click_widget(panel.evaluate_button)
    assert "12" in panel.evaluation_label.text() and panel.report_button.isVisible()
    assert gui.navigation.project.report_path.read_text().lower().startswith("<!doctype html")
    gui.open_directory(shutil.copytree(sample_directory / "new", tmp_path / "other"))
    assert not panel.evaluation_label.isVisible() and not panel.report_button.isVisible()


def test_demo_opens_with_a_model_and_detections(viewer, model, tmp_path, qtbot, monkeypatch):
    monkeypatch.setattr("napari.Viewer", lambda **_: viewer)
    monkeypatch.setattr("napari.run", lambda: None)
    open_demo(write_sample(tmp_path), model, tmp_path)
    qtbot.waitUntil(
        lambda: "boxes" in viewer.layers and len(viewer.layers["boxes"].data) == 4, timeout=120_000
    )
    label = open_workbench(viewer).navigator.summary_label
    qtbot.waitUntil(lambda: label.text() == "Photo 6 of 8  ·  5 done, 1 to review")


def test_separate_widgets_share_one_session(gui, annotated_directory):
    gui.open_directory(annotated_directory)
    for name in ("Annotate", "Train", "Detect", "Shapes"):
        _, widget = gui.viewer.window.add_plugin_dock_widget("napari-shapefinder", name, tabify=True)
        assert list(widget.panels) == [name] and widget.context is gui.context
    gui.wait_until_idle()
    gui.press_keys("B")
    assert gui.navigation.frame_index == 2


def test_open_workbench_reuses_the_dock_that_the_menu_opened(viewer):
    workbench = Workbench(viewer)
    viewer.window.add_dock_widget(workbench, name="Workbench (Shapefinder)")
    assert open_workbench(viewer) is workbench
    assert len(viewer.window.dock_widgets) == 1


def test_model_proposes_the_remaining_landmarks(gui, detect_panel, samples):
    fish = samples[3][1][0]
    gui.open_tab("Annotate")
    gui.click_canvas(*fish.landmarks[:4])
    gui.press_keys("G")
    gui.wait_until(lambda: not gui.read_saved_entries()[0].is_unfinished)
    assert compute_errors([gui.read_saved_entries()[0].specimen.landmarks], [fish])[0] < 0.05
