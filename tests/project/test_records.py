from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from shapefinder.core.data.scale import Scale
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.project.matching import compute_similarity, match_specimens
from shapefinder.project.records import ImageRecord, SpecimenRecord, Status

POINTS = np.array([[10.0, 10], [30, 50], [12, 90]])


def make_detection(shift=0.0, score=0.9):
    return Detection(landmarks=POINTS + shift, score=score, pose=Pose(20 + shift, 50 + shift, 80))


def list_first_rows(entries):
    return [entry.specimen.landmarks[0, 0] for entry in entries]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda entry: entry, "unreviewed"),
        (lambda entry: entry.with_fields(name="Tern 1", comment="scar").with_tags(["male"]), "unreviewed"),
        (lambda entry: replace(entry, status=Status.ACCEPTED), "accepted"),
        (lambda entry: replace(entry, status=Status.ACCEPTED).with_fields(name="Tern 1"), "accepted"),
        (lambda entry: entry.with_point(0, POINTS[0] + 1, 3), "corrected"),
        (lambda entry: entry.with_geometry(outline=POINTS), "corrected"),
        (lambda entry: replace(entry, status=Status.ACCEPTED).without_point(1), "corrected"),
    ],
    ids=["untouched", "text", "accepted", "accepted with text", "moved", "outline", "deleted point"],
)
def test_review_status_of_an_edited_prediction(edit, expected):
    assert edit(SpecimenRecord.from_specimen(make_detection())).review == expected


def test_drawn_specimen_is_manual_unless_a_model_completed_it():
    started = SpecimenRecord().with_point(0, POINTS[0], 3)
    assert started.with_point(1, POINTS[1], 3).with_point(2, None, 3).review == "manual"
    assert started.with_proposal(POINTS).review == "corrected"


@pytest.mark.parametrize("review", ReviewStatus)
def test_from_specimen_keeps_the_review_status(review):
    assert SpecimenRecord.from_specimen(Specimen(landmarks=POINTS, review=review)).review is review


def test_deleted_landmark_is_a_gap_that_only_a_click_fills():
    entry = SpecimenRecord.from_specimen(Specimen(landmarks=POINTS)).without_point(1)
    assert entry.list_pending_landmarks(3) == [1] and not entry.is_unfinished
    assert np.isnan(entry.with_proposal(POINTS).specimen.landmarks[1]).all()
    filled = entry.with_point(1, POINTS[1] + 2, 3)
    assert filled.list_pending_landmarks(3) == [] and filled.key == entry.key
    assert entry.with_point(1, None, 3).list_pending_landmarks(3) == []


def test_new_run_replaces_only_unreviewed_predictions():
    started = SpecimenRecord().with_point(0, POINTS[0] + 600, 3)
    record = ImageRecord("a").with_predictions([make_detection(shift) for shift in (0, 200, 400)])
    corrected = record.entries[1].with_point(1, np.array([233.0, 251]), 3)
    record = record.with_entry(started).with_entry(corrected)
    record = record.with_predictions([make_detection(shift) for shift in (1, 201, 601)])
    assert record.entries[:2] == (corrected, started)
    assert list_first_rows(record.entries[2:]) == [11]


def test_user_text_survives_a_new_run_whether_or_not_the_specimen_is_found_again():
    first, second = ImageRecord("a").with_predictions([make_detection(0), make_detection(200)]).entries
    first = first.with_fields(
        name="Tern 1", comment="scar", category="carp", attributes={"sex": "f"}, ignored=True
    )
    record = ImageRecord("a", entries=(first.with_tags(["adult"]), second.with_fields(comment="faint")))
    kept, updated = record.with_predictions([make_detection(2)]).entries
    assert (kept.specimen.comment, kept.review) == ("faint", "unreviewed")
    specimen = updated.specimen
    assert (specimen.name, specimen.comment, specimen.category, specimen.ignored) == (
        "Tern 1",
        "scar",
        "carp",
        True,
    )
    assert (specimen.attributes, updated.tags, updated.review) == ({"sex": "f"}, ("adult",), "unreviewed")
    assert specimen.landmarks[0, 0] == 12


def test_run_on_a_region_keeps_the_predictions_outside_it():
    record = ImageRecord("a").with_predictions([make_detection(0), make_detection(200)])
    record = record.with_predictions([make_detection(2)], region=(0, 0, 100, 100))
    assert list_first_rows(record.entries) == [210, 12]


def test_accepted_specimen_suppresses_only_its_best_match():
    accepted = replace(SpecimenRecord.from_specimen(make_detection(0)), status=Status.ACCEPTED)
    record = ImageRecord("a", entries=(accepted,)).with_predictions([make_detection(3), make_detection(0.5)])
    assert list_first_rows(record.entries) == [10, 13]


def test_matching_is_optimal_where_greedy_matching_would_leave_a_specimen_over():
    first = [Specimen(box=(0, left, 10, left + 100)) for left in (12, -3)]
    second = [Specimen(box=(0, left, 10, left + 100)) for left in (0, 32)]
    assert compute_similarity(first[0], second[0]) > compute_similarity(first[0], second[1])
    assert match_specimens(first, second) == {0: 1, 1: 0}


def test_matching_compares_only_neighbours():
    detections = [make_detection(300 * index) for index in range(50)]
    drawn = [
        SpecimenRecord.from_specimen(Specimen(landmarks=detection.landmarks + 1))
        for detection in detections[1:]
    ]
    with patch("shapefinder.project.matching.compute_similarity", wraps=compute_similarity) as spy:
        entries = ImageRecord("a", entries=tuple(drawn)).with_predictions(detections).entries
    assert [entry.specimen for entry in entries if entry.status is Status.PREDICTED] == detections[:1]
    assert spy.call_count == 49


def test_scale_unit_is_named_only_where_it_was_missing_and_can_be_undone():
    specimens = [replace(make_detection(), scale=0.5, unit=unit) for unit in ("", "cm")]
    before = ImageRecord("a", entries=tuple(map(SpecimenRecord.from_specimen, specimens)), scale=Scale(2))
    after = before.with_scale_unit("mm")
    assert [(entry.specimen.unit, entry.review) for entry in after.entries] == [
        ("mm", "unreviewed"),
        ("cm", "unreviewed"),
    ]
    assert after.scale == Scale(2, "mm") and after.with_scale_unit("cm") is after
    reverted = after.revert_edit(before, after)
    assert (reverted.entries, reverted.scale) == (before.entries, Scale(2))
