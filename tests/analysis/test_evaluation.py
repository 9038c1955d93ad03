"""Scores, the verdict of a learning curve, and the report."""

import json
import re
from dataclasses import replace
from html import escape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapefinder import Detection, Scheme, Specimen
from shapefinder.analysis.evaluation import Evaluation, LearningCurvePoint
from shapefinder.analysis.report import write_report
from shapefinder.analysis.scoring import compute_scores, match_detections
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.specimen import AnnotatedImage
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.pose import Pose

TRIANGLE = np.array([[0.0, 0], [0, 100], [40, 50]])


def make_truth(slot, **fields):
    return Specimen(landmarks=TRIANGLE + np.array([10, 200 * slot]), **fields)


def make_detection(slot, score, shift=(0, 0), **fields):
    return Detection(
        landmarks=make_truth(slot).landmarks + shift, score=score, pose=Pose(0, 0, 100), **fields
    )


def make_image(*specimens, **fields):
    return AnnotatedImage(
        ArrayFrame(np.zeros((80, 1000), np.uint16), name=fields.pop("name", "")), specimens, **fields
    )


def test_scores_of_a_worked_example():
    detections = [
        make_detection(0, 0.9, (3, 4)),
        make_detection(4, 0.8),
        make_detection(1, 0.7, (0, 1)),
        make_detection(2, 0.2),
    ]
    scores = compute_scores(match_detections(make_image(*map(make_truth, range(4))), detections), 0.5)
    assert (scores.specimens, scores.hits, scores.false_detections) == (4, 2, 1)
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((2 / 3, 1 / 2, 4 / 7))
    assert scores.average_precision == pytest.approx((1 + 3 / 4 + 3 / 4) / 4)
    assert (scores.mean_error, scores.outline_overlap) == (pytest.approx(3), None)


@pytest.mark.parametrize(
    ("example", "extra", "false_count"),
    [
        (make_image(make_truth(0)), make_detection(0, 0.6), 1),
        (make_image(make_truth(0), make_truth(1)), make_detection(1, 0.6, category="snail"), 1),
        (make_image(make_truth(0), complete=False), make_detection(1, 0.6), 0),
        (make_image(make_truth(0), make_truth(1, ignored=True)), make_detection(1, 0.6), 0),
    ],
    ids=["double", "other category", "not fully annotated", "ignored region"],
)
def test_false_positive_rules(example, extra, false_count):
    scores = compute_scores(match_detections(example, [extra, make_detection(0, 0.9)]), 0.5)
    assert (scores.hits, scores.false_detections) == (1, false_count)


def test_crossing_specimens_are_told_apart_by_outline():
    band = np.array([[0.0, 0], [0, 10], [100, 100], [100, 90]])
    bands = [band, band * (1, -1) + (0, 100)]
    detections = [Detection(outline=outline, score=0.9, pose=Pose(0, 0, 1)) for outline in bands[::-1]]
    matches = match_detections(make_image(*(Specimen(outline=outline) for outline in bands)), detections)
    assert compute_scores(matches, 0.5).outline_overlap == pytest.approx(1)


def test_outline_overlap_is_intersection_over_union():
    detections = Detection(outline=get_box_corners((0, 10, 40, 110)), score=1, pose=Pose(0, 0, 1))
    (match,) = match_detections(make_image(Specimen(outline=get_box_corners((0, 0, 40, 100)))), [detections])
    assert match.outline_overlap == pytest.approx(90 / 110, abs=0.01)


def test_collinear_landmarks_still_match():
    row = np.array([[20.0, 0], [20, 100]])
    detections = Detection(landmarks=row + 1, score=1, pose=Pose(0, 0, 1))
    assert compute_scores(match_detections(make_image(Specimen(landmarks=row)), [detections]), 0.5).hits == 1


@given(
    st.sets(st.integers(0, 5), min_size=1),
    st.lists(st.tuples(st.integers(0, 5), st.floats(0, 1))),
    st.floats(0, 1),
)
def test_every_specimen_and_detection_is_counted_once(slots, detections, min_score):
    scores = compute_scores(
        match_detections(
            make_image(*map(make_truth, slots)), [make_detection(*arguments) for arguments in detections]
        ),
        min_score,
    )
    visible = [slot for slot, score in detections if score >= min_score]
    assert (scores.specimens, scores.hits) == (len(slots), len(slots & set(visible)))
    assert scores.hits + scores.false_detections == len(visible)
    assert 0 <= scores.average_precision <= 1


@pytest.mark.parametrize(("shift", "expected"), [(2.05, False), (3, True)])
def test_more_examples_help_while_the_error_still_falls(shift, expected):
    curve = [
        LearningCurvePoint(
            count,
            compute_scores(
                match_detections(make_image(make_truth(0)), [make_detection(0, 1, (0, error))]), 0.5
            ),
        )
        for count, error in ((10, shift), (20, 2))
    ]
    assert Evaluation("", Scheme(), 0.5, (), tuple(curve)).more_examples_help is expected


def test_no_detections_do_not_count_as_a_lower_error():
    curve = [
        LearningCurvePoint(10, compute_scores(match_detections(make_image(make_truth(0)), detections), 0.5))
        for detections in ([make_detection(0, 1, (0, 2))], [])
    ]
    assert Evaluation("", Scheme(), 0.5, (), tuple(curve)).more_examples_help is False


def make_evaluation(*specimens, name="a.png"):
    detections = [make_detection(0, 0.9, (3, 4)), make_detection(1, 0.9, (0, 1)), make_detection(3, 0.7)]
    matches = match_detections(make_image(*specimens, make_truth(2), name=name), detections)
    return Evaluation("A test", Scheme((name, "tail", "fin")), 0.5, tuple(matches))


def test_errors_come_in_pixels_units_and_percent(tmp_path):
    incomplete = make_truth(1, scale=0.01, unit="cm")
    incomplete.landmarks[2] = np.nan
    write_report(
        make_evaluation(make_truth(0, scale=0.5, unit="mm"), replace(incomplete, box=(10, 200, 50, 300))),
        tmp_path / "r.json",
    )
    report = json.loads((tmp_path / "r.json").read_text())
    first, _, last = report["landmarks"]
    assert (report["unit"], first["count"], last["count"]) == ("mm", 2, 1)
    assert [first[key]["mean"] for key in ("pixels", "units", "percent")] == pytest.approx([3, 1.3, 3])
    assert [case["result"] for case in report["cases"]] == ["found", "found", "false detection", "missed"]


def test_units_are_left_out_unless_every_specimen_has_a_scale(tmp_path):
    write_report(make_evaluation(make_truth(0, scale=0.5, unit="mm"), make_truth(1)), tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["unit"], report["landmarks"][0]["units"]) == (None, None)


def test_the_page_needs_no_other_file_and_keeps_names_as_text(tmp_path):
    name = "<b>é & {{ 1 }}</b>.png"
    write_report(
        make_evaluation(make_truth(0, name=name, scale=1, unit=name), make_truth(1), name=name),
        tmp_path / "r.html",
    )
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<b>" not in page and escape(name) in page
    assert re.findall(r'(?:href|src)="(.{10})', page) == ["data:image"] * 4
    assert "M4.0 13.0 0.0 10.0" in page


def test_the_page_shows_only_what_was_annotated(tmp_path):
    write_report(make_evaluation(make_truth(0)), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.findall(r">(\d)</text>", page) == ["1", "2", "3"] and "Outline overlap" not in page
    matches = match_detections(
        make_image(Specimen(outline=make_truth(0).landmarks)), [make_detection(0, 1, outline=TRIANGLE + 10)]
    )
    write_report(Evaluation("A test", Scheme(), 0.5, tuple(matches)), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Outline overlap" in page and "<circle" not in page and "landmark" not in page
