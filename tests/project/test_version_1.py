"""The project and scheme files that release 0.1.0 wrote."""

import json
import shutil
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shapefinder
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.project import serialization
from shapefinder.project.dataset import build_dataset
from shapefinder.project.frames import edit_record
from shapefinder.project.listing import open_directory
from shapefinder.project.records import ImageRecord, SpecimenRecord
from shapefinder.project.store import STORE_NAME, Project

DATA_DIRECTORY = Path(__file__).parents[1] / "data/version_1"
EXPECTED = json.loads((DATA_DIRECTORY / "expected.json").read_bytes())
EXPORTED_IDS = {
    "detected.jpg": ["detected_1", "detected_2", "detected_3"],
    "drawn.jpg": ["Tern é 1", "drawn_2", "drawn_3"],
}


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(DATA_DIRECTORY / "study", tmp_path / "study")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_values_close(actual, expected):
    assert (actual is None) == (expected is None)
    if expected is not None:
        np.testing.assert_allclose(np.ravel(actual), np.array(expected, float), atol=1e-3)


def assert_specimen_matches(specimen, expected):
    for name in ("name", "category", "comment", "ignored", "scale", "unit"):
        assert getattr(specimen, name) == expected[name]
    for name in ("bounds", "landmarks", "score", "uncertainty"):
        assert_values_close(getattr(specimen, name, None), expected[name])
    assert (0 if specimen.outline is None else len(specimen.outline)) == expected["outline_point_count"]
    assert list(map(len, specimen.curves)) == expected["curve_lengths"]


def assert_project_matches(root):
    project = Project(root)
    assert project.refresh() == []
    assert json.loads(json.dumps(asdict(project.scheme))).items() >= EXPECTED["scheme"].items()
    assert project.settings.scale == Scale(**EXPECTED["project"]["scale"])
    assert len(project.list_records()) == len(EXPECTED["project"]["photos"])
    for name, expected in EXPECTED["project"]["photos"].items():
        record = project.read_record((name, None))
        assert [list(record.shape), record.complete, record.searched] == [
            expected[key] for key in ("shape", "complete", "searched")
        ]
        assert record.scale == (expected["scale"] and Scale(**expected["scale"]))
        for entry, specimen in zip(record.entries, expected["specimens"], strict=True):
            assert [entry.key, entry.status, list(entry.origins), list(entry.tags)] == [
                specimen[key] for key in ("key", "status", "origins", "tags")
            ]
            assert_specimen_matches(entry.specimen, specimen)
        visible = [entry for entry in record.entries if entry.is_visible(0.5) and not entry.specimen.ignored]
        assert [entry.specimen.id for entry in visible] == EXPORTED_IDS[name]


def test_project_loads_whole_and_reading_changes_no_file(root):
    before = read_files(root)
    assert_project_matches(root)
    dataset = shapefinder.read_annotations(root / STORE_NAME)
    assert read_files(root) == before
    detected, drawn = dataset.photos
    assert [specimen.review for specimen in detected.specimens] == ["unreviewed", "corrected", "accepted"]
    exported = [*drawn.specimens, drawn.excluded[0], *detected.specimens]
    for specimen, expected in zip(exported, EXPECTED["export"], strict=True):
        assert_specimen_matches(specimen, expected)
    assert "unfinished specimen" in dataset.notes[0] and "drawn_3" in dataset.notes[0]


def test_project_is_unchanged_after_it_is_rewritten_as_version_2(root):
    listing = run_to_completion(open_directory(root))
    for frame in listing.frames:
        edit_record(listing.project, frame, replace)
    assert {json.loads(path.read_bytes())["version"] for path in root.rglob("*.json")} == {2}
    assert all(record.content_fingerprint for record in listing.project.list_records())
    assert_project_matches(root)


def test_editing_keeps_the_exported_ids(root):
    project, key = Project(root), ("drawn.jpg", None)
    project.edit(key, partial(ImageRecord.without_entry, key="60ba11605780"))
    project.edit(key, partial(ImageRecord.with_entry, entry=SpecimenRecord(Specimen(box=(0, 0, 9, 9)))))
    ids = [entry.specimen.id for entry in Project(root).read_record(key).entries]
    assert ids == ["drawn_2", "drawn_3", "drawn_4", "drawn"]


def test_ids_that_depended_on_another_photo_are_kept(root):
    (path,) = root.glob(f"{STORE_NAME}/photos/detected*")
    path.write_text(path.read_text().replace('"name": ""', '"name": "Tern é 1"', 1), encoding="utf-8")
    project = Project(root)
    project.edit(("detected.jpg", None), partial(ImageRecord.without_entry, key="948535e5c299"))
    assert Project(root).read_record(("drawn.jpg", None)).entries[0].specimen.id == "Tern é 1_2"


def test_files_load_after_defaulted_fields_are_added(root, monkeypatch):
    for name in ("Specimen", "Detection", "SpecimenRecord", "ImageRecord", "ProjectSettings"):

        @dataclass(frozen=True, eq=False, kw_only=True)
        class Extended(getattr(serialization, name)):
            added_field: int = 7

        monkeypatch.setattr(serialization, name, Extended)
    assert_project_matches(root)
    assert Project(root).read_record(("drawn.jpg", None)).entries[0].specimen.added_field == 7


def test_scheme_file_loads_and_absent_keys_take_defaults(tmp_path):
    scheme = serialization.read_scheme(DATA_DIRECTORY / "scheme.json")
    assert json.loads(json.dumps(asdict(scheme))).items() >= EXPECTED["scheme"].items()
    serialization.write_scheme(tmp_path / "scheme.json", scheme)
    assert serialization.read_scheme(tmp_path / "scheme.json") == scheme
    (tmp_path / "names.json").write_text('{"version": 1, "names": ["a", "b"]}')
    assert serialization.read_scheme(tmp_path / "names.json") == Scheme(("a", "b"))


def test_work_follows_exchanged_photos_by_their_bytes(root):
    for source, target in (("drawn", "spare"), ("detected", "drawn"), ("spare", "detected")):
        (root / f"{source}.jpg").rename(root / f"{target}.jpg")
    first_ids = {photo.label: photo.specimens[0].id for photo in build_dataset(Project(root)).photos}
    assert first_ids == {"detected.jpg": "Tern é 1", "drawn.jpg": "detected_1"}


def test_re_encoded_photo_keeps_its_work_but_must_be_checked(root):
    Image.open(root / "drawn.jpg").save(root / "drawn.png")
    (root / "drawn.jpg").unlink()
    dataset = build_dataset(Project(root))
    photo = dataset.photos[1]
    assert (photo.label, photo.complete, photo.specimens, len(photo.excluded)) == ("drawn.png", False, (), 4)
    assert any("drawn.png: the file has changed" in note for note in dataset.notes)
