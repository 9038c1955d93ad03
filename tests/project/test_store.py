import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.project.records import (
    ImageRecord,
    ImportOrigin,
    LandmarkOrigin,
    SpecimenRecord,
    Status,
)
from shapefinder.project.serialization import ProjectSettings, decode_record, encode_record
from shapefinder.project.store import Project

PHOTO = ("tank 1/fish é.jpg", None)
POINTS = np.array([[10.0, 10], [30, 50], [12, 90]])


def make_detection(shift=0.0, score=0.9):
    return Detection(landmarks=POINTS + shift, score=score, pose=Pose(20 + shift, 50 + shift, 80))


def add_specimen(project, specimen, key=PHOTO):
    entry = SpecimenRecord.from_specimen(specimen)
    project.edit(key, lambda record: record.with_entry(entry))
    return entry


def read_saved_record(project, key=PHOTO):
    return Project(project.root).read_record(key)


@given(st.integers(0, 2**32 - 1))
def test_record_round_trips_through_json(seed):
    rng = np.random.default_rng(seed)
    settings = ProjectSettings(
        Scheme(("a", "b", "c"), curves=(Curve("x", 5), Curve("y", 5))), (7, 1, 4), (2, 9)
    )
    detection = Detection(
        box=tuple(rng.uniform(0, 1e4, 4)),
        outline=rng.normal(0, 1e3, (9, 2)),
        landmarks=rng.normal(0, 1e3, (3, 2)),
        curves=(np.empty((0, 2)), rng.normal(0, 1e3, (4, 2))),
        comment='=1+1\n"ü"',
        id="a_2",
        attributes={"sex": "f"},
        scale=rng.uniform(),
        scale_source=ScaleSource.METADATA,
        score=rng.uniform(),
        pose=Pose(*rng.uniform(1, 99, 4), mirrored=np.bool_(True)),
        uncertainty=rng.uniform(0, 3, 3),
    )
    entry = SpecimenRecord.from_specimen(detection).with_tags(["male", "pond 2"])
    entry = replace(entry, imported=ImportOrigin("a.tps", "0f"))
    for index in range(3):
        if (choice := rng.integers(3)) < 2:
            entry = entry.with_point(index, rng.normal(0, 1e3, 2) if choice else None, 3)
    record = ImageRecord(
        "a.tif",
        3,
        (20, 30),
        "",
        (entry,),
        True,
        True,
        Scale(rng.uniform(), "mm", ScaleSource.RULER),
        "pixels",
        (1, 2),
        "resized",
        ("a",),
    )
    decoded = decode_record(json.loads(json.dumps(encode_record(record, settings))), settings)
    assert vars(replace(decoded, entries=())) == vars(replace(record, entries=()))
    assert decoded.scale.source is ScaleSource.RULER
    (decoded_entry,) = decoded.entries
    assert replace(decoded_entry, specimen=None).__dict__ == replace(entry, specimen=None).__dict__
    np.testing.assert_equal(decoded_entry.specimen.__dict__, entry.specimen.__dict__)


def test_nothing_is_written_before_the_first_edit(tmp_path):
    project = Project(tmp_path)
    assert project.is_writable and project.read_record(PHOTO).entries == () and project.refresh() == []
    assert list(tmp_path.iterdir()) == []


def test_landmark_origins_are_saved(project):
    entry = SpecimenRecord().with_point(0, POINTS[0], 3).with_proposal(POINTS + 1).with_point(2, POINTS[2], 3)
    project.edit(PHOTO, lambda record: record.with_entry(entry))
    (decoded,) = read_saved_record(project).entries
    assert decoded.origins == (LandmarkOrigin.PLACED, LandmarkOrigin.PREDICTED, LandmarkOrigin.CORRECTED)
    np.testing.assert_array_equal(decoded.specimen.landmarks, [POINTS[0], POINTS[1] + 1, POINTS[2]])


def test_new_run_does_not_restore_deleted_or_rejected_detections(project):
    detections = [make_detection(0), make_detection(200), make_detection(400)]
    first, second, third = project.edit(PHOTO, lambda record: record.with_predictions(detections))[1].entries
    project.edit(PHOTO, lambda record: record.with_entry(replace(first, status=Status.REJECTED)))
    project.edit(PHOTO, lambda record: record.without_entry(second.key))
    project.edit(PHOTO, lambda record: record.with_entry(third.with_point(1, None, 3)))
    (visible,) = [
        entry
        for entry in read_saved_record(project).with_predictions(detections).entries
        if entry.is_visible(0)
    ]
    assert visible.key == third.key
    assert np.isnan(visible.with_proposal(POINTS).specimen.landmarks[1]).all()


def test_undo_keeps_later_edits(project):
    before, after = project.edit(
        PHOTO, lambda record: record.with_entry(SpecimenRecord.from_specimen(Specimen(landmarks=POINTS)))
    )
    other = add_specimen(Project(project.root), Specimen(landmarks=POINTS + 200))
    project.edit(PHOTO, lambda record: record.revert_edit(before, after))
    assert [entry.key for entry in read_saved_record(project).entries] == [other.key]


def test_points_follow_their_landmarks_through_a_change_of_scheme(project):
    add_specimen(project, Specimen(landmarks=POINTS))
    project.set_scheme(Scheme(("tail tip", "eye", "snout")), [2, None, 0])
    (entry,) = read_saved_record(project).entries
    np.testing.assert_array_equal(entry.specimen.landmarks, [POINTS[2], [np.nan, np.nan], POINTS[0]])
    assert entry.list_pending_landmarks(3) == [1]


def test_two_windows_editing_one_photo_lose_nothing(project):
    def add_specimens(_):
        window = Project(project.root)
        return [add_specimen(window, Specimen(landmarks=POINTS)).key for _ in range(15)]

    with ThreadPoolExecutor(2) as pool:
        keys = {key for added in pool.map(add_specimens, range(2)) for key in added}
    assert {entry.key for entry in read_saved_record(project).entries} == keys and len(keys) == 30


WRITER_SCRIPT = """
import sys
from pathlib import Path
from shapefinder.core.data.specimen import Specimen
from shapefinder.project.records import SpecimenRecord
from shapefinder.project.store import Project
project = Project(Path(sys.argv[1]))
while True:
    entry = SpecimenRecord(Specimen(box=(0, 0, 9, 9)))
    _, after = project.edit(("a", None), lambda record: record.with_entry(entry))
    print(len(after.entries), flush=True)
"""


def test_killed_process_loses_at_most_the_current_edit(project):
    for edit_count in (1, 7, 30):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, project.root], stdout=subprocess.PIPE
        ) as writer:
            reported = [int(writer.stdout.readline()) for _ in range(edit_count)]
            writer.kill()
            reported += map(int, writer.stdout.read().split())
        assert Project(project.root).refresh() == []
        assert len(read_saved_record(project, ("a", None)).entries) - reported[-1] in (0, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "damaged"), ("[]", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 99}', "newer")],
)
def test_an_unreadable_record_is_named_and_never_overwritten(project, content, cause):
    add_specimen(project, Specimen(landmarks=POINTS))
    (path,) = (project.store / "photos").iterdir()
    path.write_text(content)
    (problem,) = Project(project.root).refresh()
    assert path.name in problem and cause in problem
    with pytest.raises(ShapefinderError, match=cause):
        add_specimen(project, Specimen(landmarks=POINTS))
    assert path.read_text() == content


def test_project_writes_only_inside_its_store(project, tmp_path):
    add_specimen(project, Specimen(landmarks=POINTS), ("../../outside", None))
    assert all(project.store in path.parents for path in tmp_path.rglob("*") if path.is_file())


def test_store_that_holds_a_link_is_rejected(project, tmp_path):
    add_specimen(project, Specimen(landmarks=POINTS))
    try:
        project.model_path.symlink_to(tmp_path / "thesis.doc")
    except OSError:
        pytest.skip("On Windows, creating a symbolic link needs a privilege.")
    with pytest.raises(ShapefinderError, match="is a link"):
        Project(project.root)


def test_a_photo_whose_name_is_not_utf8_keeps_its_work(project):
    key = (b"p\xeache.jpg".decode(errors="surrogateescape"), None)
    entry = add_specimen(project, Specimen(landmarks=POINTS), key)
    assert [saved.key for saved in read_saved_record(project, key).entries] == [entry.key]


def test_absent_keys_take_defaults():
    content = {
        "version": 2,
        "photo": "a",
        "shape": [9, 9],
        "specimens": [{"key": "k", "status": "drawn", "box": [0, 0, 5, 5]}],
    }
    record = decode_record(content, ProjectSettings())
    assert vars(replace(record, entries=())) == vars(ImageRecord("a", shape=(9, 9)))
    assert vars(record.entries[0].specimen) == vars(Specimen(box=(0, 0, 5, 5)))


def test_staged_change_is_dropped_if_another_window_edits_first(project):
    add_specimen(project, Specimen(landmarks=POINTS))
    other_window = Project(project.root)
    other_window.refresh()
    other_window.stage(added=[other_window.read_record(PHOTO).with_complete(True)])
    add_specimen(project, Specimen(landmarks=POINTS + 200))
    other_window.commit()
    assert len(read_saved_record(project).entries) == 2
