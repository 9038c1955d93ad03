"""Videos as frame sources: exact frames, real times, rotation and damage."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest

from shapefinder import ShapefinderError
from shapefinder.core.runtime.errors import FileError
from shapefinder.io.discovery import list_images
from shapefinder.io.images.clips import ClipArray, group_clips
from shapefinder.io.images.frames import describe_truncated_videos, list_file_frames
from shapefinder.io.images.readers import video
from shapefinder.io.images.reading import count_frames, read_image

FRAME_COUNT = 150
BIT_COUNT = 8
OPEN_GOP = {"x264-params": "keyint=12:min-keyint=12:bframes=3:b-adapt=0:open-gop=1:scenecut=0"}
CLOSED_GOP = {"x264-params": "keyint=40:bframes=3:b-adapt=0:scenecut=0"}
ENCODINGS = {
    "b-frames.mp4": {"options": CLOSED_GOP},
    "open-gop.mp4": {"options": OPEN_GOP},
    "no-b-frames.mov": {"options": {"bf": "0", "g": "10"}},
    "fragments.mp4": {"options": CLOSED_GOP, "movflags": "frag_keyframe+empty_moov"},
    "hevc.mov": {"codec": "libx265", "options": {"x265-params": "keyint=20:log-level=none:pools=none"}},
    "h264.avi": {"options": CLOSED_GOP},
    "open-gop.avi": {"options": OPEN_GOP},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2", "g": "12"}},
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "raw.avi": {"codec": "rawvideo", "pixel_format": "gray"},
}


def draw_frame(index):
    """Return an image whose vertical stripes spell `index` in binary."""
    bits = (index >> np.arange(BIT_COUNT)) & 1
    return np.tile(np.repeat(40 + 170 * bits, 8).astype(np.uint8), (32, 1))


def decode_index(image):
    stripes = np.atleast_3d(image)[16, 4::8, 0] > 125
    return int(stripes @ (1 << np.arange(BIT_COUNT)))


def write_video(
    path,
    codec="libx264",
    options=None,
    pixel_format="yuv420p",
    movflags="faststart",
    ticks=None,
    rotation=None,
):
    """`ticks` are the frames' timestamps in 25ths of a second."""
    with av.open(path, "w", options={} if path.suffix == ".avi" else {"movflags": movflags}) as container:
        stream = container.add_stream(codec, 25, options, width=64, height=32, pix_fmt=pixel_format)
        if rotation:
            stream.set_display_rotation(*rotation[:1], hflip=rotation[1])
        for index, tick in enumerate(range(FRAME_COUNT) if ticks is None else ticks):
            frame = av.VideoFrame.from_ndarray(draw_frame(index), "gray")
            frame.pts, frame.time_base = int(tick), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture
def small_cache(monkeypatch):
    """Makes nearly every read seek."""
    monkeypatch.setattr(video, "_MIN_CACHED_FRAMES", 2)
    monkeypatch.setattr(video, "_MAX_CACHED_FRAMES", 2)


@pytest.mark.parametrize("name", ENCODINGS)
def test_seeking_returns_the_exact_frame(tmp_path, name, small_cache):
    frames = list_file_frames(write_video(tmp_path / name, **ENCODINGS[name]), name)
    assert len(frames) == FRAME_COUNT
    order = [*np.random.default_rng(0).permutation(FRAME_COUNT), *range(FRAME_COUNT - 1, 100, -1)]
    assert [decode_index(frames[index].load()) for index in order] == order
    np.testing.assert_allclose([frame.read_time() for frame in frames], np.arange(FRAME_COUNT) / 25)


@pytest.mark.parametrize("name", ["b-frames.mp4", "open-gop.mp4", "no-b-frames.mov", "mjpeg.avi"])
def test_variable_frame_rate_and_late_start_give_real_times(tmp_path, name, small_cache):
    ticks = 50 + np.random.default_rng(1).integers(1, 5, FRAME_COUNT).cumsum()
    if name.endswith(".avi"):  # The format has no start time.
        ticks -= ticks[0]
    frames = list_file_frames(write_video(tmp_path / name, **ENCODINGS[name], ticks=ticks), name)
    (clip,) = group_clips(frames).clips
    np.testing.assert_allclose(clip.times, (ticks - ticks[0]) / 25)
    order = np.random.default_rng(2).permutation(FRAME_COUNT).tolist()
    assert [decode_index(frames[index].load()) for index in order] == order


@pytest.mark.parametrize("name", ["b-frames.mp4", "no-b-frames.mov"])
def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path, name, small_cache):
    path = write_video(tmp_path / name, **ENCODINGS[name], ticks=range(-5, FRAME_COUNT - 5))
    frames = list_file_frames(path, name)
    assert [decode_index(frame.load()) for frame in frames[::-1]] == list(range(5, FRAME_COUNT))[::-1]
    assert frames[0].read_time() == 0


@pytest.mark.parametrize("name", ["open-gop.mp4", "mpeg4.avi", "mjpeg.avi"])
def test_two_sequential_readers_seek_once_each(tmp_path, name, monkeypatch, small_cache):
    frames = list_file_frames(write_video(tmp_path / name, **ENCODINGS[name]), name)
    seeks, seek = [], video._Decoder.seek
    monkeypatch.setattr(video._Decoder, "seek", lambda *arguments: seeks.append(seek(*arguments)))
    for index in range(70):
        assert [decode_index(frames[start + index].load()) for start in (0, 78)] == [index, 78 + index]
    assert len(seeks) == 2


def test_threads_get_their_own_frames(tmp_path):
    frames = list_file_frames(write_video(tmp_path / "a.mp4", options=OPEN_GOP), "a.mp4")
    order = np.random.default_rng(3).integers(FRAME_COUNT, size=300).tolist()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda index: decode_index(frames[index].load()), order)) == order


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    path = tmp_path / "phone.mov"
    image = np.random.default_rng(4).integers(256, size=(16, 24), dtype=np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("png", 25, width=24, height=16, pix_fmt="gray")
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image, "gray")), *stream.encode()])
    expected = np.rot90(image, degrees // 90)
    np.testing.assert_array_equal(read_image(path), expected[:, ::-1] if is_mirrored else expected)


@pytest.mark.parametrize("is_grey", [True, False])
def test_palette_survives_seeking(tmp_path, is_grey):
    palette = np.full((256, 4), 255, np.uint8)
    palette[:, 1 : 4 if is_grey else 2] = np.arange(256)[::-1, None]
    with av.open(tmp_path / "a.avi", "w") as container:
        stream = container.add_stream("rawvideo", 25, width=64, height=32, pix_fmt="pal8")
        for index in range(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray((draw_frame(index), palette), "pal8")))
    expected = palette[draw_frame(3), 1 if is_grey else slice(1, 4)]
    np.testing.assert_array_equal(read_image(tmp_path / "a.avi", 3), expected, strict=True)


def test_sixteen_bit_grey_keeps_its_values(tmp_path):
    image = np.random.default_rng(5).integers(65536, size=(16, 24), dtype=np.uint16)
    with av.open(tmp_path / "deep.avi", "w") as container:
        stream = container.add_stream("ffv1", 25, width=24, height=16, pix_fmt="gray16le")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image, "gray16le")), *stream.encode()])
    np.testing.assert_array_equal(read_image(tmp_path / "deep.avi"), image)


@pytest.mark.parametrize("fraction", [0.8, 0.93])
@pytest.mark.parametrize("name", ["b-frames.mp4", "no-b-frames.mov", "fragments.mp4", "mjpeg.avi", "raw.avi"])
def test_truncated_video_gives_its_first_frames_and_a_message(tmp_path, name, fraction):
    path = write_video(tmp_path / name, **ENCODINGS[name])
    assert describe_truncated_videos([path]) == []
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    frames = list_file_frames(path, name)
    assert 30 < len(frames) < FRAME_COUNT
    assert [decode_index(frame.load()) for frame in frames] == list(range(len(frames)))
    expected = f"{name} is truncated; only the first {len(frames)} frames can be read."
    assert describe_truncated_videos([path]) == [expected]


def test_mp4_without_its_index_is_rejected_in_one_line(tmp_path):
    path = write_video(tmp_path / "cut.mp4", movflags="0")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(FileError, match=r"cut\.mp4: is a video with no readable frame: its index is missing"):
        count_frames(path)


@pytest.mark.parametrize(
    "playlist",
    ["ffconcat version 1.0\nfile real.mp4\n", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\nreal.mp4\n"],
)
def test_playlist_named_as_a_video_is_not_followed(tmp_path, playlist):
    write_video(tmp_path / "real.mp4", ticks=range(3))
    (tmp_path / "list.mp4").write_text(playlist)
    with pytest.raises(FileError, match="is not an MP4, MOV or AVI video"):
        count_frames(tmp_path / "list.mp4")


def test_directory_listing_includes_videos_but_not_live_photos_or_overlays(tmp_path):
    for name in ("a.MP4", "a_overlay.mp4", "IMG_1.HEIC", "IMG_1.MOV", "b.mkv"):
        (tmp_path / name).touch()
    listing = list_images([tmp_path])
    assert {path.name for path in listing.images} == {"a.MP4", "IMG_1.HEIC"}
    assert len(listing.skipped) == 3


@pytest.mark.parametrize(
    "key",
    [3, -1, np.s_[2:9:3], np.s_[4, 2:5], np.s_[..., 0], np.s_[0:0], np.s_[[5, 1], :, ::2], np.s_[1, ..., 2]],
)
def test_clip_array_is_indexed_as_numpy_is(tmp_path, key):
    frames = list_file_frames(write_video(tmp_path / "a.mp4", ticks=range(10)), "a.mp4")
    expected, array = np.stack([frame.load() for frame in frames]), ClipArray(frames)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(array[key], expected[key], strict=True)


def test_unknown_codec_is_named_as_the_cause(tmp_path):
    path = tmp_path / "a.avi"
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=32, pix_fmt="gray")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(draw_frame(0), "gray")))
    path.write_bytes(path.read_bytes().replace(b"FFV1", b"ZZZ9"))
    with pytest.raises(ShapefinderError, match="unsupported codec"):
        read_image(path)
