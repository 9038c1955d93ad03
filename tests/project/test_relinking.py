"""Work follows the picture, not the file name."""

import os
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection
from shapefinder.core.data.specimen_transform import transform_specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.project import record_files
from shapefinder.project.dataset import build_dataset
from shapefinder.project.frames import edit_record
from shapefinder.project.listing import open_directory
from shapefinder.project.records import ImageRecord
from shapefinder.project.store import STORE_NAME, Project, find_project_root
from shapefinder.workflows.examples import build_examples
from shapefinder.workflows.inputs import read_dataset


def reopen(directory):
    return run_to_completion(open_directory(directory))


def get_seeds(project):
    """Map each exported photo to the seed of the picture that its specimen was drawn on."""
    pairs = build_dataset(project).specimens()
    return {project.get_photo_name(photo.path): specimen.landmarks[0, 0] - 10 for photo, specimen in pairs}


def exchange_files(first, second):
    spare = first.rename(first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


@pytest.mark.parametrize("is_re_encoded", [False, True])
def test_work_follows_renumbered_photos(project, annotate, is_re_encoded):
    paths = [annotate(project, f"{seed}.jpg", seed).path for seed in range(4)]
    removed = paths[0].rename(project.root.parent / "removed.jpg")
    for source, target in zip(paths[1:], paths, strict=False):
        source.rename(target)
        if is_re_encoded:
            Image.open(target).save(target, quality=60)
    listing = reopen(project.root)
    assert get_seeds(listing.project) == {"0.jpg": 1, "1.jpg": 2, "2.jpg": 3}
    assert "3 renamed photos" in listing.messages[0] and "set aside" in listing.messages[1]
    listing.project.commit()
    assert len(reopen(project.root).messages) == 1
    removed.rename(project.root / "returned.jpg")
    assert get_seeds(reopen(project.root).project) == {"0.jpg": 1, "1.jpg": 2, "2.jpg": 3, "returned.jpg": 0}


def test_work_follows_exchanged_files_of_equal_size_and_time(project, annotate, write_photo):
    paths = [write_photo(project.root / f"{seed}.bmp", seed) for seed in range(2)]
    for seed, path in enumerate(paths):
        annotate(project, path.name, seed)
        os.utime(path, (1e9, 1e9))
        edit_record(project, reopen(project.root).frames[seed], replace)
    exchange_files(*paths)
    assert get_seeds(Project(project.root)) == {"0.bmp": 1, "1.bmp": 0}


def test_large_files_that_begin_alike_are_told_apart(project, annotate):
    frames = [annotate(project, f"{seed}.tif", seed) for seed in range(2)]
    for frame in frames:
        pixels = np.zeros((1500, 1000), np.uint8)
        pixels[1200:1440, :320] = frame.load()[..., 0]
        tifffile.imwrite(frame.path, pixels)
        project.edit(frame.key, partial(replace, shape=(0, 0)))
        edit_record(project, frame, replace)
    exchange_files(*(frame.path for frame in frames))
    assert get_seeds(Project(project.root)) == {"0.tif": 1, "1.tif": 0}


def test_work_follows_a_copied_project_and_a_photo_saved_as_png(project, annotate, tmp_path):
    annotate(project, "a.jpg", 1)
    annotate(project, "b.jpg", 2)
    copy = shutil.copytree(project.root, tmp_path / "copy")
    (copy / "sub").mkdir()
    Image.open(copy / "a.jpg").save(copy / "sub/z.png")
    (copy / "a.jpg").unlink()
    copied_project = reopen(copy / "sub").project
    assert get_seeds(copied_project) == {"b.jpg": 2, "sub/z.png": 1}
    assert all(record.complete for record in copied_project.list_records())


@pytest.mark.parametrize(
    ("transform", "expected_point", "expected_scale"),
    [
        (lambda image: image.transpose(Image.Transpose.ROTATE_90), [319 - 11, 11], 0.5),
        (lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), [11, 319 - 11], 0.5),
        (lambda image: image.resize((160, 120)), [5.25, 5.25], 1),
    ],
    ids=["rotated", "flipped", "resized"],
)
def test_transformed_photo_takes_its_work_along_but_must_be_checked(
    project, annotate, transform, expected_point, expected_scale
):
    path = annotate(project, "a.png", 1).path
    project.set_scale(Scale(0.5, "mm"))
    transform(Image.open(path)).save(path)
    listing = reopen(project.root)
    dataset = build_dataset(listing.project)
    assert "a.png: the photo was rotated" in listing.messages[0]
    assert not dataset.photos[0].complete and dataset.specimen_count == 0 and build_examples(dataset) == []
    edit_record(listing.project, listing.frames[0], partial(ImageRecord.with_complete, complete=True))
    ((photo, specimen),) = build_dataset(Project(project.root)).specimens()
    np.testing.assert_allclose(specimen.landmarks[0], expected_point)
    assert (photo.shape, specimen.scale) == (listing.frames[0].shape, expected_scale)


def test_replaced_photo_starts_empty_and_the_work_returns_with_the_picture(project, annotate, write_photo):
    frame = annotate(project, "a.png", 1)
    write_photo(frame.path, 2)
    replaced = reopen(project.root).project
    assert replaced.read_record(frame.key).entries == () and get_seeds(replaced) == {}
    replaced.commit()
    write_photo(frame.path.with_suffix(".jpg"), 1)
    assert get_seeds(reopen(project.root).project) == {"a.jpg": 1}


def test_edit_is_rejected_if_the_picture_changed_while_it_was_open(project, annotate, write_photo):
    frame = annotate(project, "a.png", 1)
    write_photo(frame.path, 2)
    with pytest.raises(ShapefinderError, match="the file has changed"):
        edit_record(project, frame, partial(replace, entries=()))
    assert len(project.read_record(frame.key).entries) == 1


@pytest.mark.parametrize("successful_write_count", range(4))
def test_failure_while_records_exchange_files_loses_none(
    project, annotate, monkeypatch, successful_write_count
):
    exchange_files(*(annotate(project, f"{seed}.png", seed).path for seed in range(2)))
    relinked, write_record, calls = reopen(project.root).project, record_files.write_record, []

    def fail_eventually(*arguments):
        calls.append(arguments)
        if len(calls) > successful_write_count:
            raise OSError(28, "No space left on device")
        write_record(*arguments)

    with monkeypatch.context() as patched, pytest.raises(ShapefinderError, match="not saved"):
        patched.setattr(record_files, "write_record", fail_eventually)
        relinked.commit()
    assert get_seeds(reopen(project.root).project) == {"0.png": 1, "1.png": 0}


@given(st.floats(-180, 180), st.booleans(), st.floats(-180, 180), st.booleans(), st.floats(0.2, 5))
def test_transformed_pose_agrees_with_the_transformed_landmarks(
    angle, is_mirrored, rotation, is_flipped, zoom
):
    template = np.array([[0.0, -0.5], [0.2, 0], [0, 0.5]])
    pose = Pose(40, 70, 90, angle, is_mirrored)
    affine = np.vstack([Pose(5, -3, zoom, rotation, is_flipped).matrix, [0, 0, 1]])
    moved = transform_specimen(Detection(landmarks=pose.to_image(template), score=1, pose=pose), affine)
    np.testing.assert_allclose(moved.pose.to_image(template), moved.landmarks, atol=1e-9)


def create_nested_project(directory, names=("snout", "fin", "tail")):
    project = Project(directory)
    project.set_scheme(Scheme(names))
    return project


def test_opening_a_parent_shows_the_work_of_its_subdirectories(tmp_path, annotate, write_photo):
    first, second = (create_nested_project(tmp_path / name) for name in ("day1", "day2"))
    annotate(first, "a.png", 1)
    annotate(second, "a.png", 2)
    first.set_scale(Scale(0.5, "mm"))
    first.model_path.write_bytes(b"model")
    write_photo(tmp_path / "day3/b.png", 3)
    listing = reopen(tmp_path)
    assert get_seeds(listing.project) == {"day1/a.png": 1, "day2/a.png": 2}
    specimens = [specimen for _, specimen in build_dataset(listing.project).specimens()]
    assert [(specimen.id, specimen.scale) for specimen in specimens] == [("a", 0.5), ("day2_a", None)]
    assert not (tmp_path / STORE_NAME).exists() and find_project_root(first.root) == first.root

    edit_record(listing.project, listing.frames[1], partial(replace, entries=()))
    assert get_seeds(reopen(tmp_path).project) == get_seeds(reopen(second.root).project) == {"day1/a.png": 1}
    assert read_dataset(second.store).specimen_count == 0 and read_dataset(first.store).specimen_count == 1
    assert Project(tmp_path).model_path.read_bytes() == b"model"


def test_subdirectory_with_another_scheme_stays_separate_and_is_named(tmp_path, annotate):
    annotate(create_nested_project(tmp_path / "fish"), "a.png", 1)
    annotate(create_nested_project(tmp_path / "wings", ("a", "b", "c")), "b.png", 2)
    listing = reopen(tmp_path)
    listing.project.commit()
    assert [frame.name for frame in listing.frames] == ["fish/a.png"]
    assert any("Open wings itself" in message for message in listing.messages)
    assert get_seeds(reopen(tmp_path / "wings").project) == {"b.png": 2}
