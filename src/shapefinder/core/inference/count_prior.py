"""Rescoring of one photo's detections, given the number of specimens that it is expected to hold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.specimen import Detection
from shapefinder.core.inference.scores import (
    MIN_CONFIDENT_SCORE,
    MIN_PROMOTED_SCORE,
    compute_log_odds,
    compute_score,
)

# A detection beyond the expected number needs the first log odds to reach a score of 0.5. From the second,
# it shows that the expected number does not hold for this photo.
_MIN_SURPLUS_LOG_ODDS = 2.0
_CERTAIN_LOG_ODDS = 4.0


def apply_count_prior(detections: Sequence[Detection], expected_count: int) -> list[Detection]:
    """Raise the weak scores among the best `expected_count` detections, and lower those of the rest.

    Parameters
    ----------
    detections : sequence of Detection
        Those of a whole photo, in descending order of score.
    expected_count : int
        At least 1.

    Returns
    -------
    list of Detection
        In the same order. One of the best reaches 0.5 if it scored `MIN_PROMOTED_SCORE`, and stays below
        `MIN_CONFIDENT_SCORE` if it was.
    """
    expected, surplus = detections[:expected_count], detections[expected_count:]
    rescored = [replace(detection, score=_raise_score(detection.score)) for detection in expected]
    if surplus and compute_log_odds(surplus[0].score) >= _CERTAIN_LOG_ODDS:
        return [*rescored, *surplus]
    for detection in surplus:
        score = compute_score(compute_log_odds(detection.score) - _MIN_SURPLUS_LOG_ODDS)
        doubtful = detection.doubtful or score < MIN_CONFIDENT_SCORE
        rescored.append(replace(detection, score=score, doubtful=doubtful))
    return rescored


def _raise_score(score: float) -> float:
    if score >= MIN_CONFIDENT_SCORE:
        return score
    return float(
        np.interp(score, (0, MIN_PROMOTED_SCORE, MIN_CONFIDENT_SCORE), (0, 0.5, MIN_CONFIDENT_SCORE))
    )
