"""Thresholds on a detection's score, and its adjustment for an unfamiliar appearance."""

from dataclasses import replace
from math import log

import numpy as np

from shapefinder.core.data.specimen import Detection

MIN_CONFIDENT_SCORE = 0.75
"""A detection that scores below this is flagged for review."""
MIN_PROMOTED_SCORE = 0.08
"""The minimum score of a detection that is reported because the photo is expected to hold a specimen."""
MAX_ALTERNATIVE_SCORE = 0.07
"""The factor on the score of a detection that overlaps a better one. The count prior never promotes it."""
# In log odds. It is bounded so that a clear specimen on a new background is still reported.
_MAX_NOVELTY_PENALTY = 3.5
# The penalty rises linearly over this range of novelty. Specimens like the examples are below 4.
_NOVELTY_RANGE = 6.0, 10.0
# A rejected detection takes a second penalty, over this range, so that the count prior promotes only those
# that closely resemble the examples.
_REJECTED_NOVELTY_RANGE = 3.0, 5.0
# The penalty for unfamiliar pretrained features falls linearly to 0 over this range of relative similarity.
_TOKEN_SIMILARITY_RANGE = 0.5, 0.75
_MAX_TOKEN_PENALTY = 8.0
_EPSILON = 1e-12


def compute_log_odds(score: float) -> float:
    """Return the finite log odds of a probability."""
    score = min(max(score, _EPSILON), 1 - _EPSILON)
    return log(score / (1 - score))


def compute_score(log_odds: float) -> float:
    """Return the probability of `log_odds`."""
    return float(np.exp(-np.logaddexp(0, -log_odds)))


def apply_novelty_penalty(detection: Detection, novelty: float) -> Detection:
    """Lower a detection's score by its `novelty`, the result of `PhotoStatistics.compute_novelty`."""
    log_odds = compute_log_odds(detection.score)
    penalty = np.interp(novelty, _NOVELTY_RANGE, (0, _MAX_NOVELTY_PENALTY))
    if log_odds < penalty:
        penalty += np.interp(novelty, _REJECTED_NOVELTY_RANGE, (0, _MAX_NOVELTY_PENALTY))
    return _lower_log_odds(detection, float(penalty))


def apply_token_penalty(detection: Detection, similarity: float) -> Detection:
    """Lower a detection's score if its `TokenPrototype.compute_relative_similarity` is low."""
    penalty = np.interp(similarity, _TOKEN_SIMILARITY_RANGE, (_MAX_TOKEN_PENALTY, 0))
    if compute_log_odds(detection.score) < penalty:
        penalty *= 2  # So that the count prior does not promote a detection that this rejects.
    return _lower_log_odds(detection, float(penalty))


def _lower_log_odds(detection: Detection, penalty: float) -> Detection:
    if not penalty:
        return detection
    score = compute_score(compute_log_odds(detection.score) - penalty)
    return replace(detection, score=score, doubtful=detection.doubtful or score < MIN_CONFIDENT_SCORE)
