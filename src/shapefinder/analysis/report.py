"""Writes an evaluation as JSON, or as one self-contained HTML page."""

import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from shapefinder.analysis.evaluation import Evaluation
from shapefinder.analysis.scoring import Match, apply_min_score
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.data.units import convert_to_common_unit, get_first_unit
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import FileError
from shapefinder.io.atomic import write_text
from shapefinder.io.errors import PathName
from shapefinder.io.formats.overlay import draw_overlay

_MAX_HIT_IMAGES = 6
_MAX_FAILURE_IMAGES = 3
"""The maximum number of misses that are shown, and also that of false positives."""
_MAX_IMAGE_SIDE = 720
_CROP_PADDING_FRACTION, _CROP_PADDING_PIXELS = 0.1, 2
_JPEG_QUALITY = 85


def check_report_path(path: PathName) -> None:
    """Raise FileError if the extension of `path` is not that of a report."""
    if Path(path).suffix.lower() not in (".html", ".htm", ".json"):
        raise FileError(f"{path}: a report must end in .html or .json")


def write_report(evaluation: Evaluation, path: PathName) -> None:
    """Write `evaluation` to `path`, whose extension selects the format: `.html` or `.json`."""
    check_report_path(path)
    content = build_report_data(evaluation)
    if Path(path).suffix.lower() == ".json":
        write_text(path, json.dumps(content, indent=1, allow_nan=False))
        return
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    # The evenly spaced points of a model trained only on outlines would hide those outlines.
    has_landmarks = any(match.truth and match.truth.landmarks is not None for match in evaluation.outcomes)
    figures = [
        _build_figure(match, has_landmarks)
        for match in _select_worst_matches(apply_min_score(evaluation.outcomes, evaluation.min_score))
    ]
    write_text(path, environment.get_template("report.html").render(content, figures=figures))


def build_report_data(evaluation: Evaluation) -> dict[str, Any]:
    """Return the content of a report as JSON-compatible values."""
    thresholded = apply_min_score(evaluation.outcomes, evaluation.min_score)
    return {
        "method": evaluation.method,
        "summary": evaluation.summary(),
        "min_score": evaluation.min_score,
        "scores": asdict(evaluation.scores),
        **_summarise_landmarks(thresholded, evaluation.scheme),
        "learning_curve": [asdict(point) for point in evaluation.learning_curve],
        "more_examples_help": evaluation.more_examples_help,
        "cases": [_summarise_match(match) for match in thresholded],
    }


def _summarise_landmarks(matches: Sequence[Match], scheme: Scheme) -> dict[str, Any]:
    """Errors are given in physical units only if every specimen has a scale."""
    measured = [match for match in matches if match.landmark_errors is not None]
    if not measured:
        return {"unit": None, "landmarks": []}
    truths = [match.truth for match in measured if match.truth]
    scales, _ = convert_to_common_unit(truths)
    pixels = np.array([match.landmark_errors for match in measured])
    percent = np.array([match.percent_errors for match in measured])
    rows = [
        {
            "number": index + 1,
            "name": name,
            "count": int(np.isfinite(pixels[:, index]).sum()),
            "pixels": _summarise_errors(pixels[:, index]),
            "units": _summarise_errors(pixels[:, index] * scales) if scales else None,
            "percent": _summarise_errors(percent[:, index]),
        }
        for index, name in enumerate(scheme.names or Scheme.numbered(pixels.shape[1]).names)
    ]
    return {"unit": get_first_unit(truths) if scales else None, "landmarks": rows}


def _summarise_errors(errors: Array) -> dict[str, float] | None:
    finite = errors[np.isfinite(errors)]
    if not len(finite):
        return None
    return {"mean": float(finite.mean()), "median": float(np.median(finite)), "worst": float(finite.max())}


def _summarise_match(match: Match) -> dict[str, Any]:
    truth, detection, errors = match.truth, match.detection, match.percent_errors
    return {
        "image": match.example.source.label,
        "name": truth.name if truth else "",
        "result": "found" if truth and detection else "missed" if truth else "false detection",
        "score": float(detection.score) if detection else None,
        "outline_overlap": match.outline_overlap,
        "mean_error": None if errors is None else float(np.nanmean(errors)),
    }


def _select_worst_matches(matches: Sequence[Match]) -> list[Match]:
    """Return some misses, the highest-scoring false positives, and the hits with the largest errors."""
    misses = [match for match in matches if not match.detection]
    false_positives = sorted(
        (match for match in matches if not match.truth), key=_compute_severity, reverse=True
    )
    hits = sorted(
        (match for match in matches if match.truth and match.detection), key=_compute_severity, reverse=True
    )
    return misses[:_MAX_FAILURE_IMAGES] + false_positives[:_MAX_FAILURE_IMAGES] + hits[:_MAX_HIT_IMAGES]


def _compute_severity(match: Match) -> float:
    assert match.detection
    if not match.truth:
        return match.detection.score
    errors = match.percent_errors
    return 1 - compute_iou(match.truth, match.detection) if errors is None else float(np.nanmean(errors))


def _build_figure(match: Match, has_landmarks: bool) -> dict[str, Any]:
    """Return a JPEG crop of the match, and its geometry in image x and y for the SVG overlay."""
    image = match.example.source.load()
    specimens = {"annotated": match.truth, "detected": match.detection}
    points = np.reshape([specimen.bounds for specimen in specimens.values() if specimen], (-1, 2))
    padding = _CROP_PADDING_FRACTION * np.ptp(points, axis=0).max() + _CROP_PADDING_PIXELS
    top, left = (points.min(axis=0) - padding).clip(0, np.subtract(image.shape[:2], 1)).astype(int)
    bottom, right = np.maximum(points.max(axis=0) + padding, (top + 1, left + 1)).astype(int)
    pixels = np.asarray(image[top:bottom, left:right])
    crop = draw_overlay(pixels, ())
    crop.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    jpeg = BytesIO()
    crop.save(jpeg, "JPEG", quality=_JPEG_QUALITY)
    return {
        "case": _summarise_match(match),
        "jpeg": b64encode(jpeg.getvalue()).decode(),
        "frame": (left - 0.5, top - 0.5, pixels.shape[1], pixels.shape[0]),
        "geometry": {
            role: _get_geometry(specimen, has_landmarks) for role, specimen in specimens.items() if specimen
        },
        "errors": _list_error_segments(match),
    }


def _list_error_segments(match: Match) -> list[list[float]]:
    """Return x, y, x, y from each annotated landmark to its detection, which reveals swapped points."""
    points = [
        specimen.landmarks
        for specimen in (match.truth, match.detection)
        if specimen and specimen.landmarks is not None
    ]
    lines = np.hstack(points) if len(points) == 2 else np.empty((0, 4))
    segments: list[list[float]] = lines[~np.isnan(lines).any(axis=1), ::-1].round(1).tolist()
    return segments


def _get_geometry(specimen: Specimen, has_landmarks: bool) -> dict[str, Any]:
    """Return the x and y of the landmarks by number, and of the outline, or else of a lone box."""
    landmarks = specimen.landmarks if has_landmarks and specimen.landmarks is not None else ()
    points = {
        number: point[::-1].round(1).tolist()
        for number, point in enumerate(landmarks, 1)
        if not np.isnan(point).any()
    }
    polygon = specimen.outline
    if polygon is None:
        polygon = np.empty((0, 2)) if points else get_box_corners(specimen.bounds)
    return {"polygon": polygon[:, ::-1].round(1).tolist(), "points": points}
