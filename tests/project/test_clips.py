"""Predictions on clips, and track edits."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen import Detection, ReviewStatus
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.project.clip_writer import ClipWriter, edit_tracks, remove_track_edit
from shapefinder.project.dataset import build_dataset, build_training_dataset
from shapefinder.project.frames import edit_record
from shapefinder.project.listing import open_directory
from shapefinder.project.records import ImageRecord, Status
from shapefinder.project.store import Project

FRAME_COUNT, LENGTH, CROSSING_FRAME = 20, 10, 10


def locate_animal(animal, frame):
    """Animals 0 and 1 pass each other at `CROSSING_FRAME`; animal 2 stays apart."""
    offset = 4 * (frame - CROSSING_FRAME)
    return np.array([(20, 50 + offset), (26, 50 - offset), (70, 50 + offset)][animal], float)


def make_detection(animal, frame, track, shift=0):
    centre = locate_animal(animal, frame) + shift
    return Detection(
        landmarks=centre + np.array([[-2, -5], [2, 0], [-2, 5]]),
        score=0.9,
        pose=Pose.from_centre(centre, LENGTH),
        track=track,
        link_doubt=0.5 * (frame == CROSSING_FRAME and animal < 2),
        name=str(animal),
    )


def save_run(listing, get_track=lambda animal, frame: animal + 1, shift=0):
    """Save a run in which `get_track` numbers the animals, or returns None for a missed one."""
    (clip,) = listing.project.clips.list_clips()
    writer = ClipWriter(listing.project, clip)
    for frame in range(FRAME_COUNT):
        tracks = {animal: get_track(animal, frame) for animal in range(3)}
        detections = [
            make_detection(animal, frame, track, shift) for animal, track in tracks.items() if track
        ]
        writer.add_frame(Photo(listing.directory, (100, 100), tuple(detections), time_s=frame / 4))
    writer.flush()
    return clip


def swap_from(first_frame):
    return lambda animal, frame: 2 - animal if animal < 2 and frame >= first_frame else animal + 1


def read_tracks(directory):
    """Return each animal's track in each frame, as another program would read them; 0 where it has none."""
    tracks = np.zeros((3, FRAME_COUNT), int)
    for photo, specimen in build_dataset(Project(directory)).specimens():
        tracks[int(specimen.name), photo.frame] = specimen.track
    return tracks.tolist()


UNBROKEN_TRACKS = [[number] * FRAME_COUNT for number in (1, 2, 3)]


@pytest.fixture
def listing(project):
    pixels = np.random.default_rng(0).integers(0, 255, (FRAME_COUNT, 100, 100), np.uint8)
    tifffile.imwrite(project.root / "clip.tif", pixels, imagej=True, metadata={"axes": "TYX"})
    return run_to_completion(open_directory(project.root))


def test_a_run_is_one_file_that_holds_tracks_marks_doubts_and_times(listing):
    project, (clip,) = listing.project, listing.project.clips.list_clips()
    observed = make_detection(0, CROSSING_FRAME, 4)
    gap = Detection(box=(1, 2, 3, 4), score=0.5, pose=Pose(2, 3, 2), track=5, interpolated=True)
    writer = ClipWriter(project, clip)
    writer.add_frame(Photo(project.root, (100, 100), (observed, gap), time_s=0.25))
    writer.flush()
    assert sorted(path.suffix for path in project.store.rglob("*.*")) == ["", ".json", ".sqlite"]

    reopened = run_to_completion(open_directory(project.root)).project
    record = reopened.read_record(("clip.tif", 0))
    first, second = (entry.specimen for entry in record.entries)
    assert (record.time_s, record.searched) == (0.25, True)
    assert (first.id, first.track, first.link_doubt, first.interpolated) == ("clip_f0_t4", 4, 0.5, False)
    assert (second.track, second.interpolated, second.box) == (5, True, (1, 2, 3, 4))
    np.testing.assert_array_equal(first.landmarks, observed.landmarks)
    assert reopened.read_record(record.key) is record
    assert not reopened.read_record(("clip.tif", 1)).searched


def test_a_corrected_specimen_keeps_its_geometry_and_takes_its_track_from_each_run(listing):
    project, frame = listing.project, listing.frames[3]
    save_run(listing)
    first, second, _ = project.read_record(frame.key).entries
    point = first.specimen.landmarks[0] + 1
    edit_record(project, frame, partial(ImageRecord.with_entry, entry=first.with_point(0, point, 3)))
    edit_record(
        project, frame, partial(ImageRecord.with_entry, entry=replace(second, status=Status.REJECTED))
    )
    save_run(listing, lambda animal, frame: animal + 7, shift=0.5)

    photo = build_dataset(Project(project.root)).photos[3]
    corrected, predicted = photo.specimens
    assert (corrected.track, corrected.review, corrected.id) == (7, ReviewStatus.CORRECTED, "clip_f3_t1")
    np.testing.assert_array_equal(corrected.landmarks[0], point)
    assert (predicted.track, predicted.pose.row, len(photo.rejected)) == (9, 70.5, 1)
    assert [photo.frame for photo in build_training_dataset(project, listing.frames).photos] == [3]


@pytest.mark.parametrize("new_swap_frame", [CROSSING_FRAME, FRAME_COUNT])
def test_a_swap_is_saved_and_holds_whether_or_not_a_new_run_repeats_the_error(listing, new_swap_frame):
    clip = save_run(listing, swap_from(CROSSING_FRAME))
    edit_tracks(listing.project, clip, lambda editor: editor.swap_tracks(1, 2, CROSSING_FRAME))
    assert read_tracks(listing.directory) == UNBROKEN_TRACKS
    assert all(clip.state.numbering.is_link_reviewed(number, CROSSING_FRAME) for number in (1, 2))
    assert not clip.state.numbering.is_link_reviewed(3, CROSSING_FRAME)
    save_run(listing, swap_from(new_swap_frame), shift=1)
    assert read_tracks(listing.directory) == UNBROKEN_TRACKS


def test_a_swap_restores_the_identities_if_a_new_run_errs_one_frame_later(listing):
    clip = save_run(listing, swap_from(CROSSING_FRAME))
    edit_tracks(listing.project, clip, lambda editor: editor.swap_tracks(1, 2, CROSSING_FRAME))
    save_run(listing, swap_from(CROSSING_FRAME + 1))
    assert [tracks[-9:] for tracks in read_tracks(listing.directory)] == [[1] * 9, [2] * 9, [3] * 9]


def test_join_split_and_delete_outlast_a_run_with_other_numbers_and_gaps(listing):
    def break_track(last, first, numbers):
        return lambda animal, frame: (
            numbers[animal] if animal or frame <= last else (numbers[3] if frame >= first else None)
        )

    project, clip = listing.project, save_run(listing, break_track(3, 6, (1, 2, 3, 4)))
    with pytest.raises(ShapefinderError, match="both include frame 6"):
        edit_tracks(project, clip, lambda editor: editor.join_tracks(2, 4))
    with pytest.raises(ShapefinderError, match="no link into frame 0"):
        edit_tracks(project, clip, lambda editor: editor.split_track(2, 0))
    edit_tracks(project, clip, lambda editor: editor.join_tracks(4, 1))
    edit_tracks(project, clip, lambda editor: editor.split_track(2, 15))
    deletion = edit_tracks(project, clip, lambda editor: editor.delete_track(3))
    assert read_tracks(project.root) == [[1] * 4 + [0] * 2 + [1] * 14, [2] * 15 + [5] * 5, [0] * 20]

    save_run(listing, break_track(2, 5, (3, 1, 2, 4)))
    assert read_tracks(project.root) == [[3] * 3 + [0] * 2 + [3] * 15, [1] * 15 + [5] * 5, [0] * 20]
    remove_track_edit(project, clip, deletion)
    assert read_tracks(project.root)[2] == [2] * 20
    save_run(listing, lambda animal, frame: animal == 2 and 1)
    assert clip.state.numbering.unapplied_count == 2


def test_deleting_a_duplicate_track_spares_the_real_one_in_a_run_without_it(listing):
    (clip,) = listing.project.clips.list_clips()
    writer = ClipWriter(listing.project, clip)
    for frame in range(FRAME_COUNT):
        detections = make_detection(2, frame, 1), make_detection(2, frame, 2, shift=1)
        writer.add_frame(Photo(listing.directory, (100, 100), detections))
    writer.flush()
    edit_tracks(listing.project, clip, lambda editor: editor.delete_track(2))
    assert list(clip.state.numbering.segments) == [1]
    save_run(listing)
    assert read_tracks(listing.directory) == UNBROKEN_TRACKS


@settings(max_examples=10, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(1, FRAME_COUNT - 1)), max_size=6))
def test_edits_equal_relabelling_every_later_frame_and_undo_restores_the_run(listing, operations):
    project, clip = listing.project, save_run(listing)
    expected, edits, next_number = np.array(UNBROKEN_TRACKS), [], 4
    for animal, other_animal, frame in operations:
        first, second = expected[[animal, other_animal], frame].tolist()
        if first != second and np.isin([first, second], expected[:, :frame]).any():
            edits.append(edit_tracks(project, clip, lambda editor: editor.swap_tracks(first, second, frame)))  # noqa: B023
        elif first == second and first in expected[:, :frame]:
            edits.append(edit_tracks(project, clip, lambda editor: editor.split_track(first, frame)))  # noqa: B023
            second, next_number = next_number, next_number + 1
        else:
            continue
        tail = expected[:, frame:]
        tail[:] = np.select([tail == first, tail == second], [second, first], tail)
    tracks = read_tracks(project.root)
    for edit in reversed(edits):
        remove_track_edit(project, clip, edit)
    assert tracks == expected.tolist()
    assert read_tracks(project.root) == UNBROKEN_TRACKS


def test_results_follow_a_renamed_clip_and_never_fit_a_replaced_one(listing):
    save_run(listing)
    path = (listing.directory / "clip.tif").rename(listing.directory / "renamed.tif")
    assert read_tracks(listing.directory) == UNBROKEN_TRACKS
    tifffile.imwrite(path, np.zeros((FRAME_COUNT, 100, 100), np.uint8), imagej=True, metadata={"axes": "TYX"})
    assert not build_dataset(Project(listing.directory)).photos


def test_one_frames_scale_and_the_frame_rate_apply_to_the_whole_tracked_clip(listing):
    project = listing.project
    save_run(listing)
    edit_record(project, listing.frames[5], partial(ImageRecord.with_scale, scale=Scale(0.1, "mm")))
    project.set_frame_rate(500)
    dataset = build_dataset(Project(project.root))
    assert {(specimen.scale, specimen.unit) for _, specimen in dataset.specimens()} == {(0.1, "mm")}
    assert [photo.time_s for photo in dataset.photos] == [frame / 500 for frame in range(FRAME_COUNT)]


def test_a_superseded_run_cannot_write_into_the_results_of_the_next(listing):
    (clip,) = listing.project.clips.list_clips()
    writer, photo = ClipWriter(listing.project, clip), Photo(listing.directory, (100, 100))
    writer.add_frame(photo)
    writer.flush()
    save_run(listing)
    writer.add_frame(photo)
    with pytest.raises(ShapefinderError, match="another run"):
        writer.flush()
    assert read_tracks(listing.directory) == UNBROKEN_TRACKS


def test_damaged_or_newer_clip_files_are_reported_and_edits_are_never_overwritten(listing):
    clip = save_run(listing)
    with closing(sqlite3.connect(clip.database_path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "newer format version 99" in run_to_completion(open_directory(listing.directory)).messages[0]
    clip.database_path.write_bytes(b"damaged" * 100)
    assert "track the clip again" in run_to_completion(open_directory(listing.directory)).messages[0]
    save_run(listing)
    clip.edits_path.write_text("{")
    with pytest.raises(ShapefinderError, match="is damaged"):
        edit_tracks(listing.project, clip, lambda editor: editor.split_track(1, 5))
    assert clip.edits_path.read_text() == "{"


def test_a_parent_directory_names_a_nested_project_with_tracks_instead_of_hiding_them(listing, write_photo):
    save_run(listing)
    write_photo(listing.directory.parent / "other.png")
    parent = run_to_completion(open_directory(listing.directory.parent))
    assert "study is not shown" in parent.messages[0] and "results of clips" in parent.messages[0]
