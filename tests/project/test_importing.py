import numpy as np
import pytest

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.project.dataset import build_dataset
from shapefinder.project.importing import adopt_scheme, import_annotations, import_dataset
from shapefinder.project.scales import set_scale_unit
from shapefinder.project.store import Project
from shapefinder.workflows.project_tasks import export_project

POINTS = np.array([[10.0, 10], [30, 50], [12, 90]])
KEY = ("a.png", None)


@pytest.fixture
def import_specimens(project, write_photo):
    path = write_photo(project.root / "a.png")

    def run(*specimens, scheme=Scheme(), source="a.tps"):
        dataset = Dataset((Photo(path, (240, 320), specimens),), scheme, source=project.root / source)
        return run_to_completion(import_dataset(project, dataset))

    return run


def make_specimen(shift=0, **fields):
    return Specimen(landmarks=POINTS + shift, **fields)


def list_first_rows(project):
    return [entry.specimen.landmarks[0, 0] for entry in Project(project.root).read_record(KEY).entries]


def move_first_landmark(project, index, row):
    entry = project.read_record(KEY).entries[index]
    project.edit(KEY, lambda record: record.with_entry(entry.with_point(0, np.array([row, 10]), 3)))


def test_importing_twice_changes_nothing(project, import_specimens):
    project.edit(
        KEY,
        lambda record: record.with_predictions(
            [Detection(landmarks=POINTS + 1, score=0.9, pose=Pose(0, 0, 1))]
        ),
    )
    import_specimens(make_specimen(0), make_specimen(2))
    result = import_specimens(make_specimen(0), make_specimen(2))
    assert sorted(list_first_rows(project)) == [10, 12]
    assert result.edits == [] and "Nothing changed" in result.messages[1]


def test_corrected_file_updates_the_points_reports_it_and_can_be_undone(project, import_specimens):
    import_specimens(
        *(make_specimen(shift, name=name) for shift, name in ((0, "w"), (50, "x"), (100, "y"), (150, "z")))
    )
    result = import_specimens(
        make_specimen(1, name="w"), make_specimen(50, name="x"), make_specimen(200, name="y")
    )
    assert list_first_rows(project) == [11, 60, 210]
    assert result.messages[1:] == [
        "2 specimens updated: w, y.",
        "1 specimen removed, as no longer in the file: z.",
        "1 specimen unchanged.",
    ]
    ((frame, before, after),) = result.edits
    project.edit(frame.key, lambda record: record.revert_edit(before, after))
    assert list_first_rows(project) == [10, 60, 110, 160]


def test_edits_in_the_project_stay_unless_the_file_changed_that_specimen(project, import_specimens):
    import_specimens(make_specimen(0), make_specimen(100))
    move_first_landmark(project, 0, 15)
    move_first_landmark(project, 1, 115)
    result = import_specimens(make_specimen(0), make_specimen(101))
    assert list_first_rows(project) == [15, 111]
    assert result.has_warnings and "in place of edits made here: a_2" in result.messages[1]


def test_another_file_does_not_remove_specimens(project, import_specimens):
    import_specimens(make_specimen(0))
    import_specimens(make_specimen(100), source="more.tps")
    assert list_first_rows(project) == [10, 110]


def test_imported_predictions_stay_unreviewed_and_never_replace_reviewed_work(project, import_specimens):
    import_specimens(make_specimen(0, review=ReviewStatus.UNREVIEWED))
    record = project.read_record(KEY)
    assert record.entries[0].review == "unreviewed" and not record.complete
    move_first_landmark(project, 0, 15)
    import_specimens(make_specimen(1, review=ReviewStatus.UNREVIEWED))
    assert list_first_rows(project) == [15]


def test_record_without_points_does_not_mark_its_photo_as_complete(project, write_photo):
    write_photo(project.root / "a.png")
    write_photo(project.root / "b.png", 1)
    path = project.root / "study.tps"
    path.write_text("LM=3\n10 200\n50 180\n90 200\nIMAGE=a.png\nSCALE=0.5\nLM=0\nIMAGE=b.png\n")
    listing, _, _ = run_to_completion(import_annotations(path, project, project.root, y_up=True))
    assert [project.read_record(frame.key).complete for frame in listing.frames] == [True, False]
    (edit,) = run_to_completion(set_scale_unit(project, listing.frames, "Millimetres"))
    assert edit.after.entries[0].specimen.get_scale() == Scale(0.5, "mm")


@pytest.mark.parametrize("name", ["export.tps", "export.json"])
def test_importing_the_projects_own_export_changes_nothing(project, annotate, name):
    frames = [annotate(project, "a.png")]
    project.set_scale(Scale(0.5, "mm"))
    run_to_completion(export_project(project, frames, project.root / name))
    _, _, result = run_to_completion(import_annotations(project.root / name, project, project.root))
    assert result.edits == []


def test_attributes_are_stored(project, import_specimens):
    import_specimens(make_specimen(attributes={"population": "Tern"}))
    ((_, specimen),) = build_dataset(Project(project.root)).specimens()
    assert specimen.attributes == {"population": "Tern"}


def test_landmarks_are_matched_by_name(project, import_specimens):
    import_specimens(make_specimen(), scheme=Scheme(("Tail", "snout", "fin")))
    assert project.scheme.names == ("snout", "fin", "tail")
    np.testing.assert_array_equal(project.read_record(KEY).entries[0].specimen.landmarks, POINTS[[1, 2, 0]])


def test_scheme_may_number_landmarks_from_0_but_not_reorder_them(project):
    project.set_scheme(Scheme.numbered(3))
    adopt_scheme(project, Scheme(("0", "1", "2")), "The model")
    assert project.scheme.names == ("1", "2", "3")
    with pytest.raises(ShapefinderError, match="'2' as landmark 1, but this project as landmark 2"):
        adopt_scheme(project, Scheme(("2", "1", "3")), "The model")
