"""Refits, proposals, the contact sheet and the training summary, in a real window."""

from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from qtpy.QtCore import QPoint

from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.progress import Progress
from shapefinder.plugin.canvas.tools import Tool
from shapefinder.plugin.widgets.contact_sheet import ContactSheet
from shapefinder.project.records import Status
from shapefinder.project.store import Project
from shapefinder.sample.fish import FISH_SCHEME

SNOUT, TAIL = 0, 11
COMPILATION_TIMEOUT_MILLISECONDS = 300_000


def add_detections(gui, specimens, offset=0):
    detections = [
        Detection(landmarks=fish.landmarks + offset, category="fish", score=0.9, pose=Pose(240, 320, 200))
        for fish in specimens
    ]
    gui.open_photo(3)
    gui.history.edit_record(lambda record: record.with_predictions(detections))
    gui.wait_until_idle()


def read_landmarks(gui):
    return gui.read_saved_entries()[0].specimen.landmarks


def compute_error(landmarks, fish):
    length = np.linalg.norm(fish.landmarks[SNOUT] - fish.landmarks[TAIL])
    return np.nanmean(np.linalg.norm(landmarks - fish.landmarks, axis=1)) / length


def test_drag_refits_the_untouched_landmarks_in_the_same_undo_step(gui, detect_panel, samples):
    fish = samples[3][1][0]
    add_detections(gui, [fish], offset=6)
    gui.press_keys("Q")
    original = read_landmarks(gui)
    gui.drag_on_canvas(original[SNOUT], original[SNOUT] - 3, fish.landmarks[SNOUT])
    refitted = read_landmarks(gui)
    np.testing.assert_allclose(refitted[SNOUT], fish.landmarks[SNOUT], atol=1)
    assert compute_error(refitted, fish) < 0.8 * compute_error(original, fish)

    gui.drag_on_canvas(refitted[TAIL], refitted[TAIL] + 2, refitted[TAIL] + 4)
    np.testing.assert_array_equal(read_landmarks(gui)[SNOUT], refitted[SNOUT])
    gui.press_keys("Ctrl+Z", "Ctrl+Z")
    np.testing.assert_array_equal(read_landmarks(gui), original)
    assert gui.selection.entry.review is ReviewStatus.UNREVIEWED
    gui.press_keys("Ctrl+Shift+Z")
    np.testing.assert_array_equal(read_landmarks(gui), refitted)


def test_refit_that_ends_after_an_undo_is_discarded(gui, detect_panel, samples, monkeypatch):
    may_finish = Event()

    def refit_landmarks(context, specimen, is_fixed, previous):
        may_finish.wait(60)
        return specimen.landmarks + 20

    monkeypatch.setattr("shapefinder.workflows.review.refit_landmarks", refit_landmarks)
    add_detections(gui, samples[3][1][:1])
    gui.press_keys("Q")
    original = read_landmarks(gui)
    with monkeypatch.context() as patch:
        patch.setattr(gui, "wait_until_idle", lambda: None)
        gui.drag_on_canvas(original[SNOUT], original[SNOUT] + 2, original[SNOUT] + 4)
        gui.wait_until(lambda: gui.context.tools.refitter.is_refitting)
    gui.history.undo()
    may_finish.set()
    gui.wait_until_idle()
    np.testing.assert_array_equal(read_landmarks(gui), original)
    assert gui.history.can_redo


def test_click_detects_a_missed_specimen_which_can_be_placed_again_and_flipped(gui, detect_panel, samples):
    fish = samples[3][1][0]
    gui.open_photo(3)
    for _ in range(2):
        gui.press_keys("M")
        gui.click_canvas(fish.landmarks.mean(axis=0))
    (entry,) = gui.read_saved_entries()
    assert entry.status is Status.PREDICTED and compute_error(entry.specimen.landmarks, fish) < 0.05

    gui.press_keys("F")
    assert compute_error(read_landmarks(gui), fish) > 0.1
    gui.press_keys("Ctrl+Z")
    gui.right_click_canvas(read_landmarks(gui)[SNOUT])
    gui.click_widget(detect_panel.review.place_again_button)
    assert np.isfinite(read_landmarks(gui)).all() and compute_error(read_landmarks(gui), fish) < 0.05
    assert gui.selection.entry.specimen.id == entry.specimen.id


def test_train_tab_shows_the_summary_of_its_own_project_only(gui, detect_panel, model, samples, tmp_path):
    assert detect_panel.model_list.currentText().startswith("pond é, ")
    panel = gui.open_train_tab()
    assert panel.model_label.text() == model.summary() and "Expected recall" in model.summary()
    gui.choose_path(tmp_path)
    gui.click_widget(panel.weights_button)
    assert gui.status.is_error and "model.safetensors" in gui.status.text

    gui.viewer.add_image(samples[4][0])
    gui.wait_until_idle()
    assert not panel.model_label.isVisible() and not panel.tree_view.diagram.isVisible()
    assert panel.summary.count == 0


@pytest.mark.parametrize("response", ["accept", "annotate"])
def test_one_finished_specimen_gives_a_proposal_on_the_next_photo(gui, photo_directory, samples, response):
    Project(photo_directory).set_scheme(FISH_SCHEME)
    gui.open_directory(photo_directory)
    controls = gui.workbench.panels["Annotate"].proposal_controls
    gui.click_widget(controls.automatic_check_box)
    for point in samples[0][1][0].landmarks:
        gui.context.tools.placer.place_landmark(point)
    gui.wait_until_idle()
    gui.press_keys("D")
    gui.wait_until(lambda: bool(gui.navigation.record.entries), COMPILATION_TIMEOUT_MILLISECONDS)
    gui.wait_until_idle()
    (entry,) = gui.read_saved_entries()
    assert entry.review is ReviewStatus.UNREVIEWED and gui.selection.key == entry.key
    assert len(entry.specimen.landmarks) == len(FISH_SCHEME.names)

    if response == "accept":
        gui.press_keys("D")
        assert "unreviewed" in gui.status.text and not gui.navigation.record.complete
        gui.press_keys("A")
    else:
        gui.click_canvas([8, 8])
    expected = Status.ACCEPTED if response == "accept" else Status.DRAWN
    assert [entry.status for entry in gui.read_saved_entries()] == [expected]


def test_late_proposal_keeps_the_polygon_that_is_being_drawn(gui, annotated_directory, samples, monkeypatch):
    may_finish = Event()

    def propose(*_):
        may_finish.wait(60)
        return Detection(landmarks=samples[3][1][0].landmarks, score=0.9, pose=Pose(240, 320, 200))

    monkeypatch.setattr("shapefinder.workflows.proposals.ExampleProposer.propose", propose)
    gui.open_directory(annotated_directory)
    gui.open_photo(3)
    panel = gui.open_tab("Annotate")
    gui.click_widget(panel.tool_buttons[Tool.POLYGON])
    gui.click_widget(panel.proposal_controls.propose_button)
    gui.click_canvas([100, 100], [100, 200], [200, 200])
    may_finish.set()
    gui.wait_until(lambda: not gui.context.tools.specimen_proposer.is_proposing)
    gui.wait_until_idle()
    assert gui.read_saved_entries() == ()
    np.testing.assert_allclose(gui.canvas.outlines.layer.data[0][0], [100, 100], atol=2)
    gui.press_keys("Esc")


def test_background_model_proposes_in_the_suggested_photo(
    gui, annotated_directory, samples, model, monkeypatch
):
    def train_steps(*_):
        yield Progress("Training", 0.5)
        return model

    monkeypatch.setattr("shapefinder.workflows.proposals.train_steps", train_steps)
    gui.open_directory(annotated_directory)
    gui.open_photo(0)
    controls, proposer = gui.open_tab("Annotate").proposal_controls, gui.context.tools.specimen_proposer
    gui.click_widget(controls.automatic_check_box)
    gui.click_widget(controls.suggest_button)
    assert gui.navigation.frame_index in (3, 4)
    gui.wait_until(lambda: proposer.get_model() is model, COMPILATION_TIMEOUT_MILLISECONDS)
    gui.wait_until_idle()
    gui.press_keys("A")
    gui.wait_until(lambda: len(gui.navigation.record.entries) == 2, COMPILATION_TIMEOUT_MILLISECONDS)
    landmarks = gui.selection.entry.specimen.landmarks
    assert min(compute_error(landmarks, fish) for fish in samples[gui.navigation.frame_index][1]) < 0.05
    assert gui.session.active_model.model is None and not gui.navigation.project.model_path.exists()
    gui.press_keys("F")
    assert np.abs(gui.selection.entry.specimen.landmarks - landmarks).max() > 50


def test_contact_sheet_accepts_the_ticked_detections_in_one_undo_step(gui, annotated_directory, samples):
    gui.open_directory(annotated_directory)
    add_detections(gui, samples[3][1])
    gui.history.edit_entry(
        gui.navigation.record.entries[0].key,
        lambda entry: replace(entry, specimen=replace(entry.specimen, doubtful=True)),
    )
    review_panel = gui.open_tab("Detect").review
    gui.click_widget(review_panel.contact_sheet_button)
    sheet = review_panel.findChild(ContactSheet)
    assert sheet.accept_button.text() == "Accept 3 detections"
    thumbnails = sheet.thumbnail_list
    gui.click_widget(thumbnails.viewport(), thumbnails.visualItemRect(thumbnails.item(0)).center())
    gui.click_widget(sheet.accept_button)
    statuses = [entry.status for entry in gui.read_saved_entries()]
    assert statuses[0] is Status.PREDICTED and statuses.count(Status.ACCEPTED) == 2
    gui.activate_window()
    gui.press_keys("Ctrl+Z")
    assert {entry.status for entry in gui.read_saved_entries()} == {Status.PREDICTED}


def test_long_message_moves_no_control(gui, annotated_directory):
    gui.open_directory(annotated_directory)
    button, positions = gui.open_tab("Detect").review.accept_button, []
    for text in ("", "A message of many lines. " * 18):
        gui.status.show_status(text)
        gui.wait_until_idle()
        positions.append(button.mapTo(gui.window, QPoint()))
    assert positions[0] == positions[1]


def test_numbers_contrast_with_their_background(gui, annotate_panel):
    scheme, image = gui.navigation.scheme, np.zeros((200, 200), np.uint8)
    image[:, 100:] = 255
    gui.viewer.add_image(image)
    gui.wait_until_idle()
    gui.navigation.project.set_scheme(scheme)
    gui.click_canvas([100, 50], [100, 150])
    on_black, on_white = gui.canvas.landmarks.layer.text.color.array[:, :3].mean(axis=1)
    assert on_black > 0.6 and on_white < 0.1
