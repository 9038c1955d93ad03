"""Videos, napari's slider, tracking, and the review of tracks."""

import csv
import shutil

import numpy as np
import pytest
from napari.layers import Tracks
from PIL import Image

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.images.reading import count_frames, read_image
from shapefinder.project.clip_writer import ClipWriter
from shapefinder.project.listing import open_directory
from shapefinder.sample.fish import FISH_SCHEME, IMAGE_SHAPE
from shapefinder.sample.swimming import FRAME_RATE, SwimmingClip

FRAME_COUNT, SWAP_FRAME = 8, 3
SWIMMING = SwimmingClip(FRAME_COUNT)


@pytest.fixture(scope="module")
def sample_video(tmp_path_factory):
    return SWIMMING.write(tmp_path_factory.mktemp("video") / "fish.mp4")


@pytest.fixture
def video(sample_video, tmp_path):
    return shutil.copy(sample_video, tmp_path / "fish.mp4")


def save_swapped_run(project):
    """Save the true shapes as a run that exchanges the two fish from `SWAP_FRAME` on."""
    project.set_scheme(FISH_SCHEME)
    (clip,) = project.clips.list_clips()
    writer = ClipWriter(project, clip)
    for frame in range(FRAME_COUNT):
        detections = (
            Detection(
                outline=fish.outline,
                landmarks=fish.landmarks,
                score=0.9,
                pose=Pose.from_centre(fish.outline.mean(axis=0), 160),
                track=fish.track if frame < SWAP_FRAME else 3 - fish.track,
                link_doubt=0.3 * fish.track if frame == SWAP_FRAME else 0,
            )
            for fish in SWIMMING.get_specimens(frame)
        )
        writer.add_frame(Photo(project.root, IMAGE_SHAPE, tuple(detections)))
    writer.flush()


def get_upper_fish_tracks(gui):
    """Return the track of the upper fish in each frame, from the Tracks layer."""
    layer = gui.viewer.layers["tracks"]
    assert isinstance(layer, Tracks)
    upper = layer.data[layer.data[:, -2] < IMAGE_SHAPE[0] / 2]
    return upper[np.argsort(upper[:, 1]), 0].astype(int).tolist()


def move_slider(gui, frame):
    gui.viewer.window._qt_viewer.dims.slider_widgets[0].slider.setValue(frame)
    gui.wait_until_idle()


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_an_opened_video_spans_the_slider_and_its_frames_can_be_annotated(gui, video):
    gui.viewer.open(video, plugin="napari-shapefinder")
    gui.wait_until_idle()
    layer = gui.viewer.layers["fish.mp4"]
    assert layer.data.shape == (FRAME_COUNT, *IMAGE_SHAPE, 3)
    move_slider(gui, 2)
    assert gui.navigation.frame.label == "fish.mp4 frame 2"
    np.testing.assert_array_equal(layer._slice.image.raw, read_image(video, 2))
    np.testing.assert_array_equal(layer.data[6], read_image(video, 6))

    gui.click_widget(gui.workbench.panels["Annotate"].tool_buttons["box"])
    gui.drag_on_canvas((60, 30), (100, 100), (160, 220))
    assert len(gui.read_saved_entries()) == 1
    gui.press_keys("D")
    assert gui.viewer.dims.current_step[0] == gui.navigation.frame.frame == FRAME_COUNT - 1
    assert len(gui.viewer.layers["boxes"].data) == 0
    panel = gui.workbench.panels["Annotate"]
    gui.expand_section(panel.scale_section)
    for frame, distance in (1, 10), (FRAME_COUNT - 1, 20):
        move_slider(gui, frame)
        gui.click_widget(panel.scale.ruler.mark_button)
        gui.click_canvas((400, 100), (400, 500))
        panel.scale.ruler.distance_spin_box.setValue(distance)
        gui.click_widget(panel.scale.ruler.set_button)
    assert gui.navigation.project.get_clip_scale(("fish.mp4", 4)).size == pytest.approx(0.05, rel=0.01)

    gui.viewer.layers.remove(layer)
    gui.press_keys("B")
    assert gui.viewer.layers["fish.mp4"].visible and gui.viewer.dims.current_step[0] == FRAME_COUNT - 2


def test_the_queue_leads_to_a_doubtful_link_whose_swap_is_undone_redone_and_exported(gui, video):
    save_swapped_run(run_to_completion(open_directory(video.parent)).project)
    gui.open_video(video)
    review = gui.open_tab("Detect").review
    swapped = [1] * SWAP_FRAME + [2] * (FRAME_COUNT - SWAP_FRAME)
    assert get_upper_fish_tracks(gui) == swapped
    assert gui.get_table_texts(3) == ["link of 1", "link of 2"]
    gui.press_keys("Q")
    assert (gui.viewer.dims.current_step[0], gui.selection.entry.specimen.track) == (SWAP_FRAME, 1)
    gui.press_keys("B")
    assert (gui.selection.entry.specimen.track, review.accept_button.text()) == (1, "Confirm (A)")
    np.testing.assert_allclose(
        gui.viewer.layers["outlines"].data[0], SWIMMING.get_specimens(SWAP_FRAME - 1)[0].outline, atol=0.01
    )
    gui.press_keys("N", "S")
    assert (get_upper_fish_tracks(gui), gui.get_table_texts(3)) == ([1] * FRAME_COUNT, [])
    gui.press_keys("N", "Ctrl+Z")
    assert (get_upper_fish_tracks(gui), gui.navigation.frame.frame) == (swapped, SWAP_FRAME)
    gui.press_keys("Ctrl+Shift+Z")

    gui.click_widget(gui.workbench.panels["Detect"].layers_button)
    outlines, landmarks = (gui.viewer.layers[f"fish.mp4 {part}"] for part in ("outlines", "landmarks"))
    assert [outline[0, 0] for outline in outlines.data] == np.repeat(range(FRAME_COUNT), 2).tolist()
    is_last_of_track = (landmarks.features["track"] == 1) & (landmarks.data[:, 0] == FRAME_COUNT - 1)
    expected = SWIMMING.get_specimens(FRAME_COUNT - 1)[0].landmarks
    np.testing.assert_allclose(landmarks.data[is_last_of_track, 1:], expected)

    gui.export_file(video.with_name("fish.csv"), "Table")
    rows = [row for row in read_rows(video.with_name("fish.csv")) if row["track"] == "1"]
    assert [float(row["time_s"]) for row in rows] == pytest.approx(np.arange(FRAME_COUNT) / FRAME_RATE)
    assert len(read_rows(video.with_name("fish.tracks.csv"))) == 2
    gui.export_file(video.with_name("overlay.mp4"), "Overlay video")
    assert count_frames(video.with_name("overlay.mp4")) == FRAME_COUNT


def test_a_split_and_a_corrected_landmark_survive_a_new_tracking_run(gui, video, model_path):
    gui.open_video(video)
    panel = gui.open_tab("Detect")
    gui.choose_path(model_path)
    gui.click_widget(panel.load_button)
    gui.click_widget(panel.track_button)
    assert gui.status.text.startswith(f"fish.mp4: 2 tracks in {FRAME_COUNT} frames.")
    move_slider(gui, SWAP_FRAME)
    snout = SWIMMING.get_specimens(SWAP_FRAME)[0].landmarks[0]
    gui.click_canvas(SWIMMING.get_specimens(SWAP_FRAME)[0].outline.mean(axis=0))
    entry = gui.selection.entry
    gui.history.edit_entry(entry.key, lambda stored: stored.with_point(0, snout, len(FISH_SCHEME.names)))
    gui.click_widget(panel.review.track_controls.split_button)

    gui.click_widget(panel.track_button)
    expected = [entry.specimen.track] * SWAP_FRAME + [3] * (FRAME_COUNT - SWAP_FRAME)
    assert get_upper_fish_tracks(gui) == expected
    np.testing.assert_array_equal(gui.selection.find_track_entry(3).specimen.landmarks[0], snout)
    assert len([path for path in gui.navigation.project.store.rglob("[!.]*") if path.is_file()]) == 4


def test_links_of_a_stack_layer_are_confirmed_split_joined_and_deleted(gui):
    pixels = np.zeros((FRAME_COUNT, *IMAGE_SHAPE), np.uint8)
    layer = gui.viewer.add_image(pixels, scale=(2, 1, 1), translate=(10, 0, 0))
    save_swapped_run(gui.navigation.project)
    gui.session.reload_project()
    controls = gui.open_tab("Detect").review.track_controls
    assert gui.viewer.layers["tracks"].data_to_world((3, 5, 7)) == layer.data_to_world((3, 5, 7))
    gui.press_keys("Q", "A")
    assert gui.get_table_texts(3) == ["link of 2"]
    gui.click_widget(controls.split_button)
    assert (get_upper_fish_tracks(gui), gui.get_table_texts(3)) == ([1] * 3 + [3] * 5, [])
    move_slider(gui, 0)
    controls.track_list.activated.emit(controls.track_list.findText("3: 3-7"))
    gui.wait_until_idle()
    assert (gui.navigation.frame.frame, gui.selection.entry.specimen.track) == (3, 3)
    assert controls.other_list.currentText() == "2: 0-2"
    assert not controls.swap_button.isEnabled()
    gui.press_keys("J")
    assert get_upper_fish_tracks(gui) == [1] * 3 + [2] * 5
    gui.click_widget(controls.delete_button)
    assert get_upper_fish_tracks(gui) == [1] * 3
    assert len(gui.viewer.layers["outlines"].data) == 1


def test_clip_controls_are_hidden_for_photos_and_numbered_frames_step_in_time(gui, tmp_path):
    for name in ("pike", *range(5, 5 + FRAME_COUNT)):
        Image.new("L", IMAGE_SHAPE[::-1], len(str(name))).save(tmp_path / f"{name}.png")
    gui.open_directory(tmp_path)
    panel = gui.open_tab("Detect")
    assert not panel.tracking_options.track_check_box.isChecked() and gui.viewer.dims.ndim == 2
    save_swapped_run(gui.navigation.project)
    gui.wait_until(lambda: gui.viewer.dims.ndim == 3)
    move_slider(gui, 4)
    gui.press_keys("N")
    assert (gui.navigation.frame.name, gui.viewer.dims.current_step[0]) == ("10.png", 5)
    gui.open_photo(-1)
    assert not panel.tracking_options.isVisible() and not panel.review.track_controls.isVisible()
    assert gui.viewer.dims.ndim == 2 and "tracks" not in gui.viewer.layers
