"""Importing annotations, and photos or directories that change between sessions."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from shapefinder.io.annotations import read_annotations, write_annotations


def get_displayed_landmarks(gui, name):
    gui.open_photo([frame.name for frame in gui.navigation.frames].index(name))
    return gui.canvas.landmarks.layer.data


def stack_landmarks(specimens):
    return np.reshape([specimen.landmarks for specimen in specimens], (-1, 2))


def test_annotations_follow_moved_renumbered_and_reencoded_photos(
    gui, annotated_directory, samples, tmp_path
):
    directory = shutil.move(annotated_directory, tmp_path / "moved")
    (directory / "0.png").unlink()
    (directory / "1.png").rename(directory / "0.png")
    Image.open(directory / "2.png").save(directory / "1.jpg", quality=85)
    (directory / "3.png").replace(directory / "2.png")
    gui.open_directory(directory)
    assert "2 renamed photos" in gui.status.text
    for name, specimens in (("0.png", samples[1][1]), ("1.jpg", samples[2][1]), ("2.png", [])):
        np.testing.assert_array_equal(get_displayed_landmarks(gui, name), stack_landmarks(specimens), name)
    gui.export_file(directory / "fish.tps", "TPS, as")
    assert [photo.path.name for photo in read_annotations(directory / "fish.tps").photos] == [
        "0.png",
        "1.jpg",
    ]


@pytest.mark.parametrize("change", ["rotated", "resized"])
def test_transformed_photo_is_not_done_until_it_is_checked(gui, annotated_directory, samples, change):
    image, points = Image.fromarray(samples[0][0]), stack_landmarks(samples[0][1])
    if change == "rotated":
        image, expected = image.rotate(180), [479, 639] - points
    else:
        image, expected = image.resize((320, 240)), (points + 0.5) / 2 - 0.5
    image.save(annotated_directory / "0.png")
    gui.open_directory(annotated_directory)
    navigator = gui.workbench.navigator
    assert gui.navigation.frame_index == 0 and not navigator.done_check_box.isChecked()
    assert change in navigator.warning_label.text() and "1 changed" in navigator.summary_label.text()
    np.testing.assert_allclose(gui.canvas.landmarks.layer.data, expected, atol=1e-6)
    train_panel = gui.open_train_tab()
    assert train_panel.summary.count == 8
    gui.click_widget(navigator.done_check_box)
    gui.wait_until(lambda: train_panel.summary.count == 12)
    assert not navigator.warning_label.isVisible()


def test_opening_the_parent_directory_shows_the_existing_work(gui, annotated_directory, samples):
    gui.open_directory(annotated_directory.parent)
    assert gui.workbench.navigator.summary_label.text() == "Photo 4 of 5  ·  3 done"
    landmarks = get_displayed_landmarks(gui, f"{annotated_directory.name}/1.png")
    np.testing.assert_array_equal(landmarks, stack_landmarks(samples[1][1]))


def test_tps_record_without_landmarks_is_not_done(gui, annotations, photo_directory):
    path = photo_directory / "fish.tps"
    write_annotations(annotations, path)
    path.write_text(path.read_text() + "LM=0\nIMAGE=3.png\nID=99\n")
    gui.import_file(path)
    assert gui.workbench.navigator.summary_label.text() == "Photo 1 of 5  ·  3 done"
    assert "in 3 photos" in gui.open_train_tab().summary.text


def test_importing_a_corrected_file_updates_the_points_and_can_be_undone(gui, annotations, photo_directory):
    path, (first, *others) = photo_directory / "fish.tps", annotations.photos
    write_annotations(annotations, path)
    gui.import_file(path)
    original = first.specimens[0].landmarks
    corrected = original.copy()
    corrected[4] += 6
    first = replace(first, specimens=(replace(first.specimens[0], landmarks=corrected), *first.specimens[1:]))
    write_annotations(replace(annotations, photos=(first, *others)), path)
    gui.import_file(path)
    entries = gui.read_saved_entries()
    np.testing.assert_allclose(entries[0].specimen.landmarks, corrected, atol=0.01)
    assert len(entries) == 4 and "1 specimen updated" in gui.status.text
    gui.press_keys("Ctrl+Z")
    np.testing.assert_allclose(gui.read_saved_entries()[0].specimen.landmarks, original, atol=0.01)


@pytest.mark.parametrize(
    ("button", "expected_rows"), [("y_down_button", [10, 30]), ("y_up_button", [89, 69])]
)
def test_window_asks_for_an_ambiguous_y_axis(gui, tmp_path, button, expected_rows):
    Image.new("L", (100, 100)).save(tmp_path / "a.png")
    (tmp_path / "points.csv").write_text("id,X1,Y1,X2,Y2\na.png,20,10,80,30\n")
    gui.import_file(tmp_path / "points.csv")
    assert "which edge y counts from" in gui.status.text and gui.navigation.project is None
    gui.click_widget(getattr(gui.workbench.navigator, button))
    np.testing.assert_allclose(gui.read_saved_entries()[0].specimen.landmarks[:, 0], expected_rows, atol=1)
    assert not gui.workbench.navigator.y_up_button.isVisible()
