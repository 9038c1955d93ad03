from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.store import Project

PHOTO = ("fish.jpg", None)


def add_specimen(project, key=PHOTO, **fields):
    entry = SpecimenRecord(Specimen(box=(0, 0, 9, 9), **fields))
    return project.edit(key, partial(ImageRecord.with_entry, entry=entry))[1].get_entry(entry.key)


def remove_specimen(project, entry, key=PHOTO):
    return project.edit(key, partial(ImageRecord.without_entry, key=entry.key))


def list_saved_ids(project, key=PHOTO):
    return [entry.specimen.id for entry in Project(project.root).read_record(key).entries]


def test_ids_are_numbered_and_never_reused(project):
    first, second, third = (add_specimen(project) for _ in range(3))
    assert [entry.specimen.id for entry in (first, second, third)] == ["fish", "fish_2", "fish_3"]
    remove_specimen(project, first)
    remove_specimen(project, third)
    add_specimen(Project(project.root))
    assert list_saved_ids(project) == ["fish_2", "fish_4"]


def test_undoing_a_removal_restores_the_id(project):
    before, after = remove_specimen(project, add_specimen(project))
    project.edit(PHOTO, lambda record: record.revert_edit(before, after))
    assert list_saved_ids(project) == ["fish"]


def test_stray_click_does_not_use_up_an_id(project):
    stray = SpecimenRecord().with_point(0, np.zeros(2), 3)
    project.edit(PHOTO, partial(ImageRecord.with_entry, entry=stray))
    remove_specimen(project, stray)
    assert add_specimen(project).specimen.id == "fish"


def test_id_follows_a_typed_name_and_stays_unique(project):
    add_specimen(project, ("other.jpg", None), name="Tern")
    key = add_specimen(project).key
    ids = []
    for name in ("T", "Te", "tern", "T"):
        project.edit(
            PHOTO, lambda record, name=name: record.with_entry(record.get_entry(key).with_fields(name=name))
        )
        ids += list_saved_ids(project)
    assert ids == ["T", "Te", "tern_2", "T"]


def test_photos_that_share_a_stem_get_their_directory_in_the_id(project):
    project.register_photos(["day1/a.jpg", "day2/a.jpg"])
    assert add_specimen(project, ("day2/a.jpg", None)).specimen.id == "day2_a"
    assert add_specimen(project, ("stack.tif", 4)).specimen.id == "stack_f4"


def test_new_predictions_inherit_the_ids_of_those_that_they_replace(project):
    def detect(*lefts):
        detections = [
            Detection(box=(0, left, 20, left + 80), score=0.9, pose=Pose(0, 0, 80)) for left in lefts
        ]
        project.edit(PHOTO, partial(ImageRecord.with_predictions, detections=detections))
        return list_saved_ids(project)

    assert detect(0, 200, 400) == ["fish", "fish_2", "fish_3"]
    assert detect(403, 600, 2) == ["fish_3", "fish_4", "fish"]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(["a.jpg", "a_2.jpg", "b/a.jpg"]), st.booleans()), max_size=12))
def test_no_edit_changes_or_repeats_an_id(operations):
    with TemporaryDirectory() as directory:
        project, issued = Project(Path(directory)), {}
        for name, is_removal in operations:
            entries = project.read_record((name, None)).entries
            if is_removal and entries:
                remove_specimen(project, entries[0], (name, None))
            else:
                entry = add_specimen(project, (name, None))
                assert entry.specimen.id not in issued.values()
                issued[entry.key] = entry.specimen.id
        assert all(
            issued[entry.key] == entry.specimen.id
            for record in project.list_records()
            for entry in record.entries
        )
