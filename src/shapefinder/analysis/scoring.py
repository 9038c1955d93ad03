"""Matches detections to annotations, and computes detection and localisation scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.spatial.distance import pdist

from shapefinder.core.data.specimen import AnnotatedImage, Detection, Specimen, drop_missing_points
from shapefinder.core.data.specimen_overlap import compute_iou
from shapefinder.core.geometry.boxes import BOX_MATCH_IOU, Box, compute_box_iou
from shapefinder.core.runtime.arrays import Array

_MIN_BOX_ASPECT_RATIO = 0.1


@dataclass(frozen=True, eq=False)
class Match:
    """An annotation and its detection.

    Attributes
    ----------
    example : AnnotatedImage
    truth : Specimen or None
        None for a false positive.
    detection : Detection or None
        None for a miss.
    """

    example: AnnotatedImage
    truth: Specimen | None
    detection: Detection | None

    @property
    def landmark_errors(self) -> Array | None:
        """The (k,) distances from the annotated landmarks, in pixels; NaN where either is missing."""
        truth, detection = self.truth, self.detection
        if not truth or not detection or truth.landmarks is None or detection.landmarks is None:
            return None
        errors: Array = np.linalg.norm(detection.landmarks - truth.landmarks, axis=1)
        return errors if np.isfinite(errors).any() else None

    @property
    def percent_errors(self) -> Array | None:
        """`landmark_errors` in percent of the specimen's length."""
        errors = self.landmark_errors
        return None if errors is None or not self.truth else 100 * errors / measure_length(self.truth)

    @property
    def outline_overlap(self) -> float | None:
        """The intersection over union of the two outlines, if both exist."""
        truth, detection = self.truth, self.detection
        if not truth or not detection or truth.outline is None or detection.outline is None:
            return None
        return compute_iou(truth, detection)


@dataclass(frozen=True)
class Scores:
    """Pooled scores. A score is None where nothing could be measured.

    Attributes
    ----------
    specimens, hits, false_detections : int
        The numbers of annotations, true positives and false positives.
    precision, recall, f1, average_precision : float
    outline_overlap : float or None
        The mean outline IoU of the true positives.
    mean_error, median_error : float or None
        The landmark error of the true positives, in percent of the specimen's length.
    """

    specimens: int
    hits: int
    false_detections: int
    precision: float | None
    recall: float
    f1: float
    average_precision: float
    outline_overlap: float | None
    mean_error: float | None
    median_error: float | None


def measure_length(specimen: Specimen) -> float:
    """Return the maximum distance between two landmarks in pixels; without two, the box's diagonal."""
    points = np.empty((0, 2)) if specimen.landmarks is None else specimen.landmarks
    max_distance = pdist(drop_missing_points(points)).max(initial=0)
    top, left, bottom, right = specimen.bounds
    return float(max_distance or np.hypot(bottom - top, right - left))


def match_detections(example: AnnotatedImage, detections: Iterable[Detection]) -> list[Match]:
    """Match each detection, in descending order of score, to the free annotation that it overlaps most.

    The matching is greedy, as in PASCAL VOC and COCO: an optimal assignment would let a detection below
    the score threshold change the matches of those above it. An unmatched detection is a false positive
    only in a complete image, and outside its ignored regions.
    """
    truths = [specimen for specimen in example.specimens if not specimen.ignored]
    boxes = np.reshape([_pad_thin_box(truth.bounds) for truth in truths], (-1, 4))
    is_free = np.ones(len(truths), bool)
    ignored_regions = [specimen.bounds for specimen in example.specimens if specimen.ignored]
    matches = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        box = _pad_thin_box(detection.bounds)
        overlapping = np.flatnonzero(is_free & (compute_box_iou(boxes, box) >= BOX_MATCH_IOU))
        if candidates := [index for index in overlapping if truths[index].category == detection.category]:
            best = candidates[np.argmax([compute_iou(truths[index], detection) for index in candidates])]
            is_free[best] = False
            matches.append(Match(example, truths[best], detection))
        elif example.complete and not any(_contains_centre(region, box) for region in ignored_regions):
            matches.append(Match(example, None, detection))
    return matches + [Match(example, truth, None) for truth in compress(truths, is_free)]


def apply_min_score(matches: Iterable[Match], min_score: float) -> list[Match]:
    """Return `matches` without the detections that score below `min_score`."""
    thresholded = []
    for match in matches:
        if match.detection and match.detection.score >= min_score:
            thresholded.append(match)
        elif match.truth:
            thresholded.append(Match(match.example, match.truth, None))
    return thresholded


def compute_scores(matches: Sequence[Match], min_score: float) -> Scores:
    """Compute average precision over all detections, and the other scores over those from `min_score` up."""
    thresholded = apply_min_score(matches, min_score)
    specimen_count = sum(bool(match.truth) for match in thresholded)
    detection_count = sum(bool(match.detection) for match in thresholded)
    hit_count = sum(bool(match.truth and match.detection) for match in thresholded)
    ious = [iou for match in thresholded if (iou := match.outline_overlap) is not None]
    errors = [percent for match in thresholded if (percent := match.percent_errors) is not None]
    return Scores(
        specimens=specimen_count,
        hits=hit_count,
        false_detections=detection_count - hit_count,
        precision=hit_count / detection_count if detection_count else None,
        recall=hit_count / specimen_count,
        f1=2 * hit_count / (specimen_count + detection_count),
        average_precision=_sum_interpolated_precision(matches) / specimen_count,
        outline_overlap=float(np.mean(ious)) if ious else None,
        mean_error=float(np.nanmean(errors)) if errors else None,
        median_error=float(np.nanmedian(errors)) if errors else None,
    )


def _sum_interpolated_precision(matches: Iterable[Match]) -> float:
    """Sum, over the hits, the maximum precision at that recall or above. False positives win ties."""
    ranked = sorted((-match.detection.score, bool(match.truth)) for match in matches if match.detection)
    is_hit = np.array([has_truth for _, has_truth in ranked], bool)
    precision = is_hit.cumsum() / np.arange(1, len(is_hit) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][is_hit].sum())


def _pad_thin_box(box: Box) -> Box:
    """Widen the box of nearly collinear landmarks, whose IoU would drop to 0 with one pixel of error."""
    top, left, bottom, right = box
    height, width = bottom - top, right - left
    min_side = _MIN_BOX_ASPECT_RATIO * max(height, width)
    row_padding, column_padding = max(min_side - height, 0) / 2, max(min_side - width, 0) / 2
    return top - row_padding, left - column_padding, bottom + row_padding, right + column_padding


def _contains_centre(region: Box, box: Box) -> bool:
    return region[0] <= (box[0] + box[2]) / 2 <= region[2] and region[1] <= (box[1] + box[3]) / 2 <= region[3]
