"""The workbench's latency in a real 1400 x 900 window: on 10-megapixel photos of the sample, on a project
of 5,000 photos, and on a tracked video of 100,000 frames.

    xvfb-run -a -s "-screen 0 1400x900x24" python tests/benchmarks/widgets.py [SECTION...]

Exits non-zero if a wall time exceeds its limit. On a busy machine, read the GUI thread's CPU time instead.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import napari
import numpy as np
from console import create_parser
from event_loop import (
    exceeded_limits,
    measure_stall,
    read_clocks,
    report_latency,
    time_until_drawn,
    wait_seconds,
    wait_until,
)
from PIL import Image

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.specimen import Detection
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.video_encoding import VideoEncoder
from shapefinder.plugin.canvas.items import ItemEdit
from shapefinder.plugin.opening import open_workbench
from shapefinder.plugin.precompilation import is_compiling
from shapefinder.plugin.widgets.contact_sheet import ContactSheet
from shapefinder.project import user_data
from shapefinder.project.clip_writer import ClipWriter
from shapefinder.project.frames import bind_to_frame
from shapefinder.project.importing import import_dataset
from shapefinder.project.listing import open_directory
from shapefinder.project.records import ImageRecord
from shapefinder.project.store import Project
from shapefinder.sample.fish import FISH_SCHEME, draw_fish_image
from shapefinder.sample.swimming import FRAME_RATE, SwimmingClip
from shapefinder.workflows.project_tasks import export_project

PHOTO_SHAPE, LONG_CLIP_SHAPE = (2736, 3648), (48, 64)
ZOOM, LONG_CLIP_ZOOM = 5.7, 0.1  # from the sample's 480 x 640
ANNOTATED_PHOTO_COUNT, PHOTO_COUNT, LARGE_PHOTO_COUNT, LONG_CLIP_FRAME_COUNT = 5, 12, 5000, 100_000
PREFETCH_SECONDS, DRAG_SECONDS = 0.6, 0.8
DRAG_PIXELS, REPEAT_COUNT = 12, 5
DOUBTFUL_LINK_INTERVAL = 1000
MAX_STEP_SECONDS, MAX_REFIT_SECONDS, MAX_CANCEL_SECONDS, MAX_OPENING_SECONDS = 0.3, 0.15, 1, 3
SECTIONS = ("photos", "review", "tracking", "large", "long")


def zoom_specimen(specimen, zoom):
    outline, landmarks = ((points + 0.5) * zoom - 0.5 for points in (specimen.outline, specimen.landmarks))
    return replace(specimen, outline=outline, landmarks=landmarks)


def make_detection(specimen, score=0.9, **fields):
    pose = Pose.from_centre(specimen.outline.mean(axis=0), np.ptp(specimen.outline, axis=0).max())
    return Detection(outline=specimen.outline, landmarks=specimen.landmarks, score=score, pose=pose, **fields)


def write_study(directory):
    directory.mkdir()
    photos = []
    for index in range(PHOTO_COUNT):
        image, specimens = draw_fish_image(index + 1)
        path = directory / f"{index:02}.jpg"
        Image.fromarray(image).resize(PHOTO_SHAPE[::-1], Image.Resampling.BICUBIC).save(path, quality=92)
        photos.append(Photo(path, PHOTO_SHAPE, tuple(zoom_specimen(fish, ZOOM) for fish in specimens)))
    annotations = Dataset(tuple(photos[:ANNOTATED_PHOTO_COUNT]), FISH_SCHEME)
    run_to_completion(import_dataset(Project(directory), annotations))
    return photos


def write_large_project(directory, photos):
    """Link `LARGE_PHOTO_COUNT` photos, and save one detection on each."""
    directory.mkdir()
    for index, photo in enumerate(islice(cycle(photos), LARGE_PHOTO_COUNT)):
        (directory / f"{index:04}.jpg").hardlink_to(photo.path)
    _, project, frames, _ = run_to_completion(open_directory(directory))
    project.set_scheme(FISH_SCHEME)
    records = [bind_to_frame(ImageRecord(""), frame) for frame in frames[: len(photos)]]
    scores = np.random.default_rng(0).uniform(0.5, 1, len(frames))
    for frame, record, photo, score in zip(frames, cycle(records), cycle(photos), scores):
        searched = replace(record, name=frame.name).with_predictions(
            [make_detection(photo.specimens[0], score)]
        )
        project.edit(frame.key, lambda _, searched=searched: searched)


def write_long_project(directory):
    """Repeat a small copy of the sample clip, and save its true shapes as a tracking run."""
    directory.mkdir()
    clip, path = SwimmingClip(), directory / "long.mp4"
    indices = range(clip.frame_count)
    images = [np.asarray(Image.fromarray(clip.draw_frame(i)).resize(LONG_CLIP_SHAPE[::-1])) for i in indices]
    with path.open("wb") as file:
        encoder = VideoEncoder(file, LONG_CLIP_SHAPE, FRAME_RATE)
        for image in islice(cycle(images), LONG_CLIP_FRAME_COUNT):
            encoder.add_frame(image)
        encoder.close()
    project = run_to_completion(open_directory(directory)).project
    project.set_scheme(FISH_SCHEME)
    writer = ClipWriter(project, project.clips.list_clips()[0])
    truth = [[zoom_specimen(fish, LONG_CLIP_ZOOM) for fish in clip.get_specimens(i)] for i in indices]
    for frame, specimens in enumerate(islice(cycle(truth), LONG_CLIP_FRAME_COUNT), 1):
        link_doubt = 0.5 * (frame % DOUBTFUL_LINK_INTERVAL == 0)
        detections = (make_detection(fish, track=fish.track, link_doubt=link_doubt) for fish in specimens)
        writer.add_frame(Photo(path, LONG_CLIP_SHAPE, tuple(detections)))
    writer.flush()


def measure_opening(name, context, directory, limit=MAX_OPENING_SECONDS):
    navigation = context.session.navigation
    previous_project = navigation.project
    open_photos = partial(context.sources.open_directory, directory)
    seconds = time_until_drawn(context, open_photos, lambda: navigation.project is not previous_project)
    report_latency(name, seconds, limit)
    wait_seconds(1)


def measure_steps(name, context, stride=1, limit=MAX_STEP_SECONDS):
    navigation, latencies = context.session.navigation, []
    for _ in range(REPEAT_COUNT):
        wait_seconds(PREFETCH_SECONDS)
        frame = navigation.frames[(navigation.frame_index + stride) % len(navigation.frames)]
        latencies.append(time_until_drawn(context, partial(navigation.open_frame, frame)))
    report_latency(f"{name}: median", np.median(latencies, axis=0))
    report_latency(f"{name}: worst", np.max(latencies, axis=0), limit)


def measure_photos(workbench, photos):
    context, session = workbench.context, workbench.context.session
    navigation = session.navigation
    measure_steps("Next photo", context)
    measure_steps("A photo that was not prefetched", context, stride=5, limit=None)
    open_frame = partial(navigation.open_frame, navigation.frames[ANNOTATED_PHOTO_COUNT])
    measure_stall("Opening a photo", session, open_frame)
    latencies = []
    for point in photos[ANNOTATED_PHOTO_COUNT].specimens[0].landmarks:
        wait_seconds(0.1)
        latencies.append(time_until_drawn(context, partial(context.tools.placer.place_landmark, point)))
    report_latency("A landmark saved and drawn: median", np.median(latencies, axis=0))
    proposer = context.tools.specimen_proposer
    measure_stall("A proposal", session, proposer.propose_specimen, lambda: not proposer.is_proposing)


def measure_training(workbench):
    session, panel = workbench.context.session, workbench.panels["Train"]
    measure_stall(
        "Showing Train", session, partial(workbench.show_panel, "Train"), panel.train_button.isEnabled
    )
    panel.parameter_form.set_values(Parameters(pixel_steps=100))  # Every stage runs, but shorter.
    measure_stall("Training", session, panel.train_button.click)
    panel.incremental_check_box.setChecked(False)
    panel.train_button.click()
    wait_seconds(3)
    worker, start = session.task._worker, read_clocks()
    wait_until(lambda: not worker.is_running, workbench.footer.cancel_button.click)
    report_latency("Cancel, until the worker has stopped", read_clocks() - start, MAX_CANCEL_SECONDS)


def measure_refits(name, context):
    """Move some of the selected detection's landmarks, each as the end of a drag does."""
    session, tools, latencies = context.session, context.tools, []
    for index in range(REPEAT_COUNT):
        items = [item for item in context.canvas.landmarks.items if item.entry.key == session.selection.key]
        tools.refitter.prepare_refit(items[index].entry)
        wait_seconds(DRAG_SECONDS)
        drag = partial(
            context.canvas.edited.emit, [ItemEdit(items[index], items[index].points + DRAG_PIXELS)]
        )
        latencies.append(time_until_drawn(context, drag, lambda: not tools.refitter.is_refitting))
    report_latency(f"{name}: the first on a photo", latencies[0], MAX_REFIT_SECONDS)
    report_latency(f"{name}: median", np.median(latencies, axis=0), MAX_REFIT_SECONDS)


def measure_shapes(name, workbench):
    panel = workbench.panels["Shapes"]
    show_panel = partial(workbench.show_panel, "Shapes")
    measure_stall(name, workbench.context.session, show_panel, lambda: not panel.is_analysing)
    workbench.show_panel("Detect")


def measure_export(name, session, path):
    steps = export_project(session.navigation.project, session.navigation.frames, path)
    measure_stall(name, session, partial(session.task.start, "Exporting", steps, session.status.show_lines))


def measure_review(workbench, directory):
    session, panel = workbench.context.session, workbench.panels["Detect"]
    review = panel.review
    session.navigation.open_frame(session.navigation.frames[-1])
    measure_stall("Showing Detect", session, partial(workbench.show_panel, "Detect"))
    for name, button in (
        ("Detecting in the open photo", panel.detect_button),
        ("Detecting in all photos", panel.detect_all_button),
        ("Least certain", review.next_button),
        ("Accept", review.accept_button),
    ):
        measure_stall(name, session, button.click)
    measure_refits("A refit after a drag", workbench.context)
    measure_stall("Flip", session, review.flip_button.click)
    measure_stall("Undo", session, session.history.undo)
    measure_stall("The contact sheet", session, review.contact_sheet_button.click)
    measure_stall("Accepting its detections", session, review.findChild(ContactSheet).accept_button.click)
    measure_export("Exporting a table", session, directory / "photos.csv")
    measure_shapes("Shape statistics", workbench)


def measure_track_edits(name, workbench):
    context, session = workbench.context, workbench.context.session
    measure_steps(f"{name}, next frame", context)
    session.selection.select_entry(session.selection.visible_entries[0].key)
    wait_seconds(PREFETCH_SECONDS)
    controls = workbench.panels["Detect"].review.track_controls
    measure_stall(f"{name}, swap", session, controls.swap_button.click)
    measure_stall(f"{name}, undo", session, session.history.undo)


def measure_tracking(workbench, directory):
    context, session = workbench.context, workbench.context.session
    directory.mkdir()
    SwimmingClip().write(directory / "fish.mp4")
    measure_opening("Opening a video", context, directory)
    track_button = workbench.show_panel("Detect").track_button
    stall = wait_until(lambda: not session.task.is_running, track_button.click)
    report_latency("Tracking, with napari's first Tracks layer: longest stall", stall)
    wait_seconds(1)
    measure_stall("Tracking again", session, track_button.click)
    measure_track_edits("Tracks", workbench)
    measure_export("Exporting an overlay video", session, directory.parent / "overlay.mp4")


def measure_large_project(workbench, directory):
    context, session = workbench.context, workbench.context.session
    name, review = f"{LARGE_PHOTO_COUNT:,} searched photos", workbench.show_panel("Detect").review
    measure_opening(f"Opening {name}", context, directory)
    measure_steps(f"{name}, next photo", context)
    measure_stall(f"{name}, least certain", session, review.next_button.click)
    measure_stall(f"{name}, accept", session, review.accept_button.click)
    if session.active_model.model:
        measure_refits(f"{name}, refit", context)
    measure_stall(f"{name}, showing Annotate", session, partial(workbench.show_panel, "Annotate"))
    measure_shapes(f"{name}, shape statistics", workbench)


def measure_long_clip(workbench, directory):
    name, review = f"{LONG_CLIP_FRAME_COUNT:,} frames", workbench.show_panel("Detect").review
    measure_opening(f"Opening {name}", workbench.context, directory)
    measure_stall(f"{name}, a doubtful link", workbench.context.session, review.next_button.click)
    measure_track_edits(name, workbench)
    files = [path for path in workbench.context.session.navigation.project.store.rglob("*") if path.is_file()]
    print(f"Its project: {len(files)} files, {sum(path.stat().st_size for path in files) / 1e6:.0f} MB")


def main(directory):
    parser = create_parser(__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all"
    )
    parser.add_argument("--model", type=Path, help="a model of the sample, in place of the training")
    options = parser.parse_args()
    sections = options.sections or SECTIONS
    user_data.get_data_directory = lambda: directory / "user data"
    photos = write_study(directory / "study")
    if "large" in sections:
        write_large_project(directory / "large", photos)
    if "long" in sections:
        write_long_project(directory / "long")

    viewer = napari.Viewer()
    viewer.window.resize(1400, 900)
    print(f"{'':66}{'wall ms':>9}{'CPU ms':>9}")
    start = read_clocks()
    workbench = open_workbench(viewer)
    report_latency("Opening the workbench", read_clocks() - start)
    context, navigation = workbench.context, workbench.context.session.navigation
    context.tools.specimen_proposer.set_automatic(False)
    wait_seconds(1)
    report_latency("Background compiling: longest stall", wait_until(lambda: not is_compiling()))
    measure_opening("The first photo, with napari's first layers", context, directory / "study", limit=None)
    # napari compiles its shaders and renders its digits when it first needs them.
    seconds = time_until_drawn(context, partial(navigation.open_frame, navigation.frames[0]))
    report_latency("The first photo with annotations", seconds)
    if "photos" in sections:
        measure_photos(workbench, photos)
    if options.model:
        context.session.active_model.load_file(options.model)
    elif {"review", "tracking"} & set(sections):
        measure_training(workbench)
    if "review" in sections:
        measure_review(workbench, directory)
    for section, measure in (
        ("tracking", measure_tracking),
        ("large", measure_large_project),
        ("long", measure_long_clip),
    ):
        if section in sections:
            measure(workbench, directory / section)
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
    sys.exit(f"Over the limit: {'; '.join(exceeded_limits)}" if exceeded_limits else 0)
