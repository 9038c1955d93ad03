"""Tracks in tables, COCO, DeepLabCut's CSV, the overlay video and the plot of paths."""

import csv
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageColor

import shapefinder
from shapefinder import Dataset, Detection, Photo, Scheme, ShapefinderError
from shapefinder.cli import main
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.annotations import OUTPUT_FORMATS
from shapefinder.io.formats.overlay import get_track_colour
from shapefinder.io.images.reading import count_frames, read_frame_times
from shapefinder.sample.swimming import SwimmingClip
from shapefinder.workflows.clip_export import TrackExporter
from shapefinder.workflows.examples import build_examples

FRAME_COUNT, INTERPOLATED_FRAME, EMPTY_FRAME = 8, 3, 6


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """Two tracks. The second is interpolated in one frame, where it has points that must not be measured."""
    clip = SwimmingClip(FRAME_COUNT)
    truth = clip.build_dataset(clip.write(tmp_path_factory.mktemp("clip") / "swim.mp4"))

    def make_detection(fish, frame):
        return Detection(
            box=fish.bounds,
            outline=fish.outline,
            landmarks=fish.landmarks,
            category="fish",
            track=fish.track,
            interpolated=(frame, fish.track) == (INTERPOLATED_FRAME, 2),
            id=f"swim_f{frame}_t{fish.track}",
            score=0.75,
            link_doubt=0.25 * (frame == 4),
            pose=Pose.from_centre(fish.landmarks.mean(axis=0), 160),
        )

    photos = (
        replace(
            photo,
            specimens=tuple(
                make_detection(fish, photo.frame) for fish in photo.specimens if photo.frame != EMPTY_FRAME
            ),
            complete=False,
        )
        for photo in truth.photos
    )
    return replace(truth, photos=tuple(photos))


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def describe_tracks(dataset):
    return [
        (photo.frame, photo.time_s, item.track, item.interpolated, item.link_doubt, item.attributes)
        for photo, item in dataset.specimens()
    ]


def test_table_has_kinematics_in_real_units_and_a_summary(tracked, tmp_path):
    shapefinder.write_annotations(tracked, tmp_path / "out.csv", scale="0.1mm")
    rows = read_rows(tmp_path / "out.csv")
    assert [(row["track"], row["time_s"]) for row in rows[:4]] == [
        ("1", "0"),
        ("2", "0"),
        ("1", "0.04"),
        ("2", "0.04"),
    ]
    assert [float(row["speed_mm_per_s"]) for row in rows[::2]] == pytest.approx([11.5] * 7)
    (guess,) = [row for row in rows if row["interpolated"] == "TRUE"]
    assert float(guess["speed_mm_per_s"]) == pytest.approx(9, rel=0.02)
    shape_titles = (
        "heading_deg tail_angle_deg curvature_per_mm length_mm area_mm2 size_px angle_deg pc1 x_snout"
    )
    for title in shape_titles.split():
        assert [row for row in rows if not row[title]] == [guess], title
    summary = read_rows(tmp_path / "out.tracks.csv")
    assert [(row["observed_frames"], row["missing_frames"]) for row in summary] == [("7", "1"), ("6", "1")]
    assert float(summary[0]["distance_mm"]) == pytest.approx(11.5 * 7 / 25)


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_tracks_and_times_round_trip(tracked, tmp_path, name):
    shapefinder.write_annotations(tracked, tmp_path / name, frame_rate=200)
    expected = [(frame, frame / 200, *rest) for frame, _, *rest in describe_tracks(tracked)]
    assert describe_tracks(shapefinder.read_annotations(tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("cell", "replacement"), [(",TRUE,0,swim", ",WAHR,0,swim"), ("_t2,0,2,", "_t2,0,1.5,")]
)
def test_table_with_an_invalid_track_cell_is_rejected(tracked, tmp_path, cell, replacement):
    path = tmp_path / "out.csv"
    shapefinder.write_annotations(tracked, path)
    path.write_text(path.read_text().replace(cell, replacement))
    with pytest.raises(ShapefinderError, match=r"line \d+: (interpolated|track) is .*; expected"):
        shapefinder.read_annotations(path)


@pytest.mark.parametrize(
    "format", [item for item in OUTPUT_FORMATS if item.name in ("tps", "geomorph", "imagej")]
)
def test_formats_that_cannot_mark_an_interpolated_position_omit_it(tracked, tmp_path, format):
    path = tmp_path / f"out{format.suffixes[0]}"
    assert "Left out 1 interpolated position." in shapefinder.write_annotations(tracked, path, format.name)
    assert shapefinder.read_annotations(path, photos=False).specimen_count == tracked.specimen_count - 1


def test_interpolated_position_is_in_no_shape_analysis_or_training_example(tracked):
    assert len(shapefinder.analyse_shapes(tracked).ids) == tracked.specimen_count - 1
    accepted = tracked.map_specimens(lambda item: replace(item, review=type(item.review).ACCEPTED))
    assert [item.ignored for item in build_examples(accepted)[INTERPOLATED_FRAME].specimens] == [False, True]


def test_deeplabcut_table_has_a_row_for_every_frame_and_columns_for_each_track(tracked, tmp_path):
    path = tmp_path / "swimDLC_shapefinder.csv"
    shapefinder.write_annotations(replace(tracked, photos=tracked.photos[:1:-1]), path, "deeplabcut")
    rows = list(csv.reader(path.read_text().splitlines()))
    assert [row[0] for row in rows] == ["scorer", "individuals", "bodyparts", "coords", *map(str, range(8))]
    assert [row[76:79] for row in rows[1:4]] == [["track_2"] * 3, ["snout"] * 3, ["x", "y", "likelihood"]]
    values = np.array([[cell or "nan" for cell in row[1:]] for row in rows[4:]], float).reshape(8, 2, 25, 3)
    is_missing = np.isnan(values).all(axis=(2, 3))
    assert [np.flatnonzero(column).tolist() for column in is_missing.T] == [[0, 1, 6], [0, 1, 3, 6]]
    np.testing.assert_allclose(values[7, 1, :, 1::-1], tracked.photos[7].specimens[1].landmarks, atol=1e-4)
    restored = shapefinder.read_annotations(path, tracked.photos[0].path.parent)
    assert [item.track for item in restored.photos[INTERPOLATED_FRAME].specimens] == [1]


def test_convert_writes_an_overlay_video_and_a_plot(tracked, tmp_path):
    source, video, plot = (tmp_path / name for name in ("in.json", "out.mp4", "out.svg"))
    shapefinder.write_annotations(tracked, source)
    assert main(["convert", str(source), "-o", str(video), "-o", str(plot), "--scale", "0.1mm"]) == 0
    np.testing.assert_allclose(read_frame_times(video), np.arange(FRAME_COUNT) / 25)
    overlay = shapefinder.read_image(video, 7).astype(int)
    original = shapefinder.read_image(tracked.photos[7].path, 7)
    for fish in tracked.photos[7].specimens:
        rows, columns = fish.outline[3::6].round().astype(int).T
        colour = ImageColor.getrgb(get_track_colour(fish.track))
        drawn, plain = (
            np.median(abs(image[rows, columns] - np.array(colour)).sum(axis=1))
            for image in (overlay, original)
        )
        assert drawn < 0.8 * plain
    assert "x (mm)" in plot.read_text()
    assert get_track_colour(2) in plot.read_text()


def test_several_clips_get_a_file_each(tracked, tmp_path):
    other = tmp_path / "other.mp4"
    other.write_bytes(tracked.photos[0].path.read_bytes())
    both = replace(
        tracked, photos=(*tracked.photos[:3], *(replace(item, path=other) for item in tracked.photos[:2]))
    )
    shapefinder.write_annotations(both, tmp_path / "out.mp4")
    shapefinder.write_annotations(both, tmp_path / "out.csv", "deeplabcut")
    assert [count_frames(tmp_path / "out" / f"{stem}_overlay.mp4") for stem in ("swim", "other")] == [3, 2]
    assert len(read_rows(tmp_path / "out" / "otherDLC_shapefinder.csv")) == 3 + 2


def test_overlay_never_replaces_its_clip(tracked):
    with pytest.raises(ShapefinderError, match="is one of the inputs"):
        shapefinder.write_annotations(replace(tracked, photos=tracked.photos[:2]), tracked.photos[0].path)


def test_streamed_outputs_equal_those_of_the_whole_dataset(tracked, tmp_path, monkeypatch):
    monkeypatch.setattr("shapefinder.workflows.clip_export._CHUNK_FRAME_COUNT", 3)
    scored = tracked.map_specimens(lambda item: replace(item, shape_scores=np.array([item.track, 0.5])))
    names = ["out.csv", "out.json", "out.svg"]
    with TrackExporter([tmp_path / "a" / name for name in names], scored.scheme) as exporter:
        for photo in scored.photos:
            exporter.add(photo)
        assert not (tmp_path / "a").exists()
        run_to_completion(exporter.finish())
    for name in names:
        shapefinder.write_annotations(scored, tmp_path / "b" / name)
    for name in [*names, "out.tracks.csv", "out.photos.csv"]:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes(), name


def test_streamed_table_keeps_no_specimen_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("shapefinder.io.spool._MAX_MEMORY_BYTES", 1)
    sizes = []
    tracemalloc.start()
    with TrackExporter([tmp_path / "out.csv"], Scheme()) as exporter:
        for frame in range(641):
            pose = Pose(10, frame, 5)
            detection = Detection(box=(5, frame, 15, frame + 5), pose=pose, score=0.9, track=1)
            exporter.add(Photo(tmp_path / "a.mp4", (0, 0), (detection,), frame))
            if frame in (320, 640):
                sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 320 * 300


def test_template_gives_its_attributes_to_its_clip(tracked, tmp_path):
    first = tracked.photos[0]
    templates = Dataset((replace(first, specimens=(shapefinder.Specimen(attributes={"dose": "5"}),)),))
    with TrackExporter([tmp_path / "out.csv"], tracked.scheme, templates=templates) as exporter:
        exporter.add(tracked.photos[1])
        run_to_completion(exporter.finish())
    for name in ("out.csv", "out.tracks.csv"):
        assert [row["dose"] for row in read_rows(tmp_path / name)] == ["5", "5"]
