"""Generates the manual's screenshots from the sample.

xvfb-run -a -s "-screen 0 1400x900x24" python docs/screenshots.py [OUTPUT_DIRECTORY]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtTest import QTest

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen_transform import transform_specimen
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.plugin.opening import open_workbench
from shapefinder.plugin.widgets.group_editor import GroupEditor
from shapefinder.project import user_data
from shapefinder.project.importing import import_dataset
from shapefinder.project.store import Project
from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image
from shapefinder.sample.swimming import CROSSING_FISH, SwimmingClip

POLL_INTERVAL_MILLISECONDS = 1500
WINDOW_SIZE = 1400, 880
PLACED_LANDMARK_COUNT = 10
PHOTO_COUNT, ANNOTATED_PHOTO_COUNT = 12, 5
POPULATIONS = ("river", 1), ("lake", 1.25)
SCALE = Scale(0.4, "mm")


def wait_until_idle(session):
    while True:
        loop = QEventLoop()
        QTimer.singleShot(POLL_INTERVAL_MILLISECONDS, loop.quit)
        loop.exec()
        if not session.task.is_running:
            return


def save_screenshot(session, widget, path):
    wait_until_idle(session)
    widget.grab().save(str(path))
    Image.open(path).convert("RGB").save(path, optimize=True)


def write_photo(directory, index):
    """Write a photo of lake fish or of river fish. The former are stretched, and so have deeper bodies."""
    population, stretch = POPULATIONS[index % len(POPULATIONS)]
    image, specimens = draw_fish_image(index + 1)
    shape = round(stretch * image.shape[0]), image.shape[1]
    path = directory / f"{index + 1:02}_{population}.png"
    Image.fromarray(image).resize(shape[::-1]).save(path)
    affine = np.array([[stretch, 0, (stretch - 1) / 2], [0, 1, 0], [0, 0, 1]])
    return Photo(path, shape, tuple(transform_specimen(fish, affine) for fish in specimens))


def create_project(directory):
    """Write the photos, and import the fish of the first ones but the last fish, which is returned."""
    directory.mkdir()
    all_photos = [write_photo(directory, index) for index in range(PHOTO_COUNT)]
    *other_photos, last_photo = all_photos[:ANNOTATED_PHOTO_COUNT]
    *other_fish, last_fish = last_photo.specimens
    photos = (*other_photos, replace(last_photo, specimens=tuple(other_fish), complete=False))
    project = Project(directory)
    run_to_completion(import_dataset(project, Dataset(photos, FISH_SCHEME)))
    project.set_scale(SCALE)
    return last_fish


def save_tracks_screenshot(workbench, video, path):
    context, session = workbench.context, workbench.context.session
    video.parent.mkdir()
    context.sources.open_video(SwimmingClip(animals=CROSSING_FISH).write(video))
    panel = workbench.show_panel("Detect")
    wait_until_idle(session)
    panel.track_button.click()
    wait_until_idle(session)
    session.navigation.open_frame(session.navigation.frames[-1])
    save_screenshot(session, workbench.window(), path)


def main(photo_directory, output_directory):
    fish = create_project(photo_directory)
    viewer = napari.Viewer()
    viewer.theme = "dark"
    workbench = open_workbench(viewer)
    context, window = workbench.context, workbench.window()
    session = context.session
    context.tools.specimen_proposer.set_automatic(False)
    window.resize(*WINDOW_SIZE)
    context.sources.open_directory(photo_directory)
    wait_until_idle(session)
    for count, point in enumerate(fish.landmarks, 1):
        context.tools.placer.place_landmark(point)
        if count == PLACED_LANDMARK_COUNT:
            save_screenshot(session, window, output_directory / "annotate.png")
    workbench.panels["Annotate"].done_button.click()

    train_panel = workbench.show_panel("Train")
    wait_until_idle(session)
    train_panel.train_button.click()
    save_screenshot(session, workbench, output_directory / "train.png")
    workbench.show_panel("Detect").detect_all_button.click()
    save_screenshot(session, window, output_directory / "detect.png")
    session.status.clear()
    shapes_panel = workbench.show_panel("Shapes")
    wait_until_idle(session)
    shapes_panel.groups_button.click()
    wait_until_idle(session)
    editor = shapes_panel.findChild(GroupEditor)
    QTest.keyClicks([*editor.part_edits.values()][-1], "population")
    save_screenshot(session, editor, output_directory / "groups.png")
    editor.ok_button.click()
    wait_until_idle(session)
    save_screenshot(session, workbench, output_directory / "shapes.png")
    save_tracks_screenshot(
        workbench, photo_directory.with_name("tank") / "fish.mp4", output_directory / "tracks.png"
    )
    viewer.close()


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "images"
    output_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        user_data.get_data_directory = lambda: Path(temporary_directory, "user data")
        main(Path(temporary_directory, "pond"), output_directory)
