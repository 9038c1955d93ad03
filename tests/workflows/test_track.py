"""The tracking workflow, its journal, `detect --track` and `shapefinder.track`."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import shapefinder
from shapefinder import ShapefinderError, Tracking
from shapefinder.cli import main
from shapefinder.core.data.clip import Clip
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample.swimming import SwimmingClip
from shapefinder.workflows.checkpoint import remove_checkpoint
from shapefinder.workflows.track import run_tracking

SAMPLE = SwimmingClip(frame_count=9)
TRACKING = Tracking(max_gap=1, search_interval=4)


@pytest.fixture(scope="module")
def pixels():
    return np.array([SAMPLE.draw_frame(index) for index in range(SAMPLE.frame_count)])


@pytest.fixture(scope="module")
def batch(model, pixels):
    return shapefinder.track(model, pixels, tracking=TRACKING, frame_rate=25, threads=1)


def list_results(photos):
    return [
        (photo.frame, item.track, item.box, item.score, item.link_doubt, item.landmarks.tobytes())
        for photo in photos
        for item in photo.specimens
    ]


def test_each_fish_keeps_its_track(batch):
    for index, photo in enumerate(batch.dataset.photos):
        assert (photo.frame, photo.time_s) == (index, index / 25)
        assert [item.id for item in photo.specimens] == [f"clip_f{index}_t1", f"clip_f{index}_t2"]
        for detection, expected in zip(photo.specimens, SAMPLE.get_specimens(index), strict=True):
            assert compute_iou(detection, expected) > 0.5
            assert np.linalg.norm(detection.landmarks - expected.landmarks, axis=1).mean() < 6
    assert batch.summary() == [
        "clip: 2 tracks in 9 frames, with 0 interpolated positions and 0 doubtful links."
    ]


def test_tracked_shapes_are_as_accurate_as_those_of_a_full_search(model, pixels, batch):
    index = 7
    searched = sorted(shapefinder.detect(model, pixels[index]), key=lambda item: item.pose.row)
    tracked = batch.dataset.photos[index].specimens
    for detection, reference, expected in zip(tracked, searched, SAMPLE.get_specimens(index), strict=True):
        assert compute_iou(detection, expected) > compute_iou(reference, expected) - 0.03


def test_interrupted_run_resumes_with_the_same_result_on_other_threads(model, pixels, batch, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    journal = tmp_path / "journal"
    with pytest.raises(KeyboardInterrupt):
        shapefinder.track(model, pixels, tracking=TRACKING, threads=1, journal=journal, save=interrupt)
    (frames_path,) = journal.glob("*.frames.*")
    with frames_path.open("ab") as file:
        file.write(b"an interrupted append")
    for expected_count in (5, 9):
        photos = []
        resumed = shapefinder.track(
            model, pixels, tracking=TRACKING, threads=2, journal=journal, save=photos.append
        )
        assert (resumed.resumed, resumed.dataset.photos) == (expected_count, ())
        assert list_results(photos) == list_results(batch.dataset.photos)
    remove_checkpoint(journal)
    assert not journal.exists()


@pytest.mark.parametrize("change", ["pixels", "settings", "frames", "head"])
def test_stale_or_damaged_journal_is_ignored(model, pixels, tmp_path, change):
    clip, tracking = pixels[:5, :220, :260], Tracking(max_gap=0)
    shapefinder.track(model, clip, tracking=tracking, journal=tmp_path)
    if change == "pixels":
        clip = clip // 2
    elif change == "settings":
        tracking = replace(tracking, animal_count=1)
    else:
        (path,) = tmp_path.glob(f"*.{change}.*")
        path.write_bytes(path.read_bytes()[:-1])
    batch = shapefinder.track(model, clip, tracking=tracking, journal=tmp_path)
    assert (batch.resumed, batch.dataset.specimen_count) == (0, 5)


def test_unreadable_frame_ends_only_its_clip(model, pixels):
    class UnreadableFrame(ArrayFrame):
        def open(self):
            raise ShapefinderError("is damaged")

    frames = [ArrayFrame(pixels[index, :220, :260], name="a", frame=index) for index in range(2)]
    clips = [Clip("a", [*frames, UnreadableFrame(pixels[2], name="a", frame=2), *frames]), Clip("b", frames)]
    batch = run_to_completion(run_tracking(model, clips))
    assert batch.failures == ("a frame 2: is damaged",)
    assert [(photo.clip, len(photo.specimens)) for photo in batch.dataset.photos] == 2 * [("a", 1)] + 2 * [
        ("b", 1)
    ]


def test_command_writes_a_table_of_tracks(model_path, tmp_path, capsys):
    video, table = SwimmingClip(frame_count=3).write(tmp_path / "fish.mp4"), tmp_path / "out.csv"
    assert main(["detect", str(model_path), str(video), "-o", str(table), "--track"]) == 0
    assert "fish.mp4: 2 tracks in 3 frames" in capsys.readouterr().out
    with table.open(encoding="utf-8-sig") as file:
        rows = [(int(row["frame"]), int(row["track"]), float(row["time_s"])) for row in csv.DictReader(file)]
    assert rows == [(frame, track, frame / 25) for frame in range(3) for track in (1, 2)]
    assert not (tmp_path / "out.csv.partial").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--track"], "no clip to track"),
        (["--max-gap", "0"], "--max-gap requires --track"),
        (["--track", "--scheduler", "unused"], "omit --scheduler"),
        (["--track", "--animal-count", "-1"], "animal_count"),
    ],
)
def test_command_refuses_in_one_line(model_path, sample_directory, tmp_path, capsys, options, message):
    photo = next((sample_directory / "new").glob("*.png"))
    assert main(["detect", str(model_path), str(photo), "-o", str(tmp_path / "out.csv"), *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
