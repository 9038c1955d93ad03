"""Which frames form a clip, and where their times come from."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from shapefinder.core.data.clip import ClipIndex
from shapefinder.core.data.dataset import Photo
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.clips import group_clips, list_clips, make_array_clip
from shapefinder.io.images.frames import FileFrame, list_file_frames


def index_photos(photos):
    index = ClipIndex()
    for photo in photos:
        index.add_photo(photo)
    return {name: index.list_indices(clip).tolist() for clip, name in enumerate(index.list_names())}


def list_stack_frames(path, shape=(5,), **options):
    tifffile.imwrite(path, np.zeros((*shape, 8, 8), np.uint8), photometric="minisblack", **options)
    return list_file_frames(path, path.name)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"imagej": True, "metadata": {"axes": "TYX", "finterval": 0.5}}, [0, 0.5, 1, 1.5, 2]),
        (
            {"imagej": True, "metadata": {"axes": "TYX", "finterval": 2, "tunit": "min"}},
            [0, 120, 240, 360, 480],
        ),
        ({"imagej": True, "metadata": {"axes": "TYX", "fps": 7}}, None),
        (
            {"ome": True, "metadata": {"axes": "TYX", "TimeIncrement": 250, "TimeIncrementUnit": "ms"}},
            [0, 0.25, 0.5, 0.75, 1],
        ),
        (
            {
                "ome": True,
                "metadata": {"axes": "TYX", "TimeIncrement": 1, "Plane": {"DeltaT": [3, 4, 6, 7, 9]}},
            },
            [0, 1, 3, 4, 6],
        ),
        ({}, None),
    ],
)
def test_stack_times_come_from_metadata_only(tmp_path, options, expected):
    frames = list_stack_frames(tmp_path / "stack.tif", **options)
    (clip,) = group_clips(frames).clips
    assert [clip.get_time(index) for index in range(5)] == (expected or [None] * 5)
    assert [frame.read_time() for frame in frames] == (expected or [None] * 5)
    assert group_clips(frames, frame_rate=4).clips[0].times.tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_ome_zarr_time_scale_gives_times(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("0", shape=(3, 8, 8), dtype="u1")
    axes = [{"name": "t", "type": "time", "unit": "millisecond"}, {"name": "y"}, {"name": "x"}]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [500, 1, 1]}]}
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [level]}]
    (clip,) = group_clips(list_file_frames(tmp_path / "a.zarr", "a.zarr")).clips
    assert clip.times.tolist() == [0, 0.5, 1]


def test_depth_is_not_time(tmp_path):
    frames = list_stack_frames(tmp_path / "depth.tif", imagej=True, metadata={"axes": "ZYX"})
    listing = group_clips(frames, frame_rate=10)
    assert (listing.clips, listing.stills) == ([], frames)
    assert "depth is not time" in listing.notes[0]


def test_hyperstack_gives_a_clip_at_each_depth(tmp_path):
    metadata = {"axes": "TZYX", "finterval": 2}
    clips = group_clips(list_stack_frames(tmp_path / "a.tif", (3, 2), imagej=True, metadata=metadata)).clips
    assert [[frame.frame for frame in clip.frames] for clip in clips] == [[0, 2, 4], [1, 3, 5]]
    assert [clip.times.tolist() for clip in clips] == [[0, 2, 4]] * 2
    photos = [
        Photo(frame.path, (8, 8), frame=frame.frame, clip=clip.name)
        for clip in clips
        for frame in clip.frames
    ]
    assert index_photos(photos) == {clip.name: [0, 1, 2] for clip in clips}


def test_numbered_files_are_ordered_by_number_and_a_missing_one_leaves_a_gap():
    names = ["a/cam2_10.png", "a/cam2_8.png", "a/cam2_7.png", "b/cam2_1.png", "b/cam2_2.png", "a/ruler.png"]
    frames = [FileFrame(name=name, path=Path(name)) for name in names]
    listing = group_clips(frames, frame_rate=2)
    assert [[frame.name for frame in clip.frames] for clip in listing.clips] == [names[2::-1], names[3:5]]
    assert listing.clips[0].times.tolist() == [0, 0.5, 1.5]
    assert listing.stills == frames[-1:]
    assert group_clips(frames).clips[0].times is None
    assert index_photos(Photo(frame.path, (8, 8)) for frame in frames[:-1]) == {
        "a/cam2_#.png": [3, 1, 0],
        "b/cam2_#.png": [0, 1],
    }


@pytest.mark.parametrize("frame_rate", [0, -1, float("nan"), float("inf")])
def test_frame_rate_must_be_positive(frame_rate):
    with pytest.raises(ShapefinderError, match="expected a positive number"):
        group_clips([], frame_rate)


def test_unreadable_numbered_videos_are_named_and_form_no_clip(tmp_path):
    for name in ("trial1.mp4", "trial2.mp4"):
        (tmp_path / name).write_text("not a video")
    listing = list_clips([tmp_path])
    assert listing.clips == []
    assert ["is not an MP4, MOV or AVI video" in note for note in listing.notes] == [True, True]


def test_array_clip_has_times_only_with_a_frame_rate():
    array = np.arange(3 * 8 * 8, dtype=np.uint8).reshape(3, 8, 8)
    np.testing.assert_array_equal(make_array_clip(array).frames[2].load(), array[2])
    assert make_array_clip(array).times is None
    assert make_array_clip(array, 2).times.tolist() == [0, 0.5, 1]
    with pytest.raises(ShapefinderError, match="has shape"):
        make_array_clip(array[0])
