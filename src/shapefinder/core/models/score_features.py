"""The features of a detection's score, in column order, and their calibrated weights.

Each feature is oriented so that a higher value is evidence for a true detection.
"""

from dataclasses import dataclass
from typing import NamedTuple

from shapefinder.core.runtime.arrays import Array, check_shape


class ScoreFeature(NamedTuple):
    """One input of the logistic regression that scores a candidate.

    Attributes
    ----------
    name : str
        Model files record it, to identify the weights' columns.
    negative_value, positive_value : float
        Typical values for a clearly false and a clearly true candidate.
    tree_only_weight : float
        The prior mean of the weight without rescoring.
    rescored_weight : float
        The prior mean of the weight with rescoring.
    segmented_weight : float
        The prior mean of the weight when the outline's features are also used.
    """

    name: str
    negative_value: float
    positive_value: float
    tree_only_weight: float = 0
    rescored_weight: float = 0
    segmented_weight: float = 0


CANDIDATE_FEATURES = (
    ScoreFeature("bias", 1, 1, tree_only_weight=1.5, rescored_weight=-1.5, segmented_weight=-4.6),
    ScoreFeature("tree_score", -0.9, 0.6, tree_only_weight=7, rescored_weight=2, segmented_weight=1),
    # The mean of the highest tree scores among the candidates with nearly the same box.
    ScoreFeature("support", -1, 0.4, rescored_weight=3.5, segmented_weight=2),
    ScoreFeature("fit_quality", 0.1, 0.8, rescored_weight=7, segmented_weight=5),
)
OUTLINE_FEATURES = (
    ScoreFeature("mask_confidence", 0.4, 0.85, segmented_weight=3),
    ScoreFeature("edge_log_likelihood", -0.4, 0.2, segmented_weight=2),
    # The foreground probability just inside the outline, and its negative just outside.
    ScoreFeature("inner_foreground", 0.2, 0.8, segmented_weight=3),
    ScoreFeature("outer_background", -0.5, -0.2, segmented_weight=1),
    ScoreFeature("initial_outline_iou", 0.4, 0.8, segmented_weight=1),
    # These three are 0 at the training mean, and fall with the deviation from it.
    ScoreFeature("compactness", -0.6, -0.2, segmented_weight=2),
    ScoreFeature("area", -0.4, -0.1, segmented_weight=2),
    ScoreFeature("contrast", -0.4, -0.1, segmented_weight=2),
)


@dataclass(frozen=True, eq=False)
class ScoreCalibration:
    """Logistic regression weights that map score features to the log odds of a true detection.

    Attributes
    ----------
    candidate_weights : (4,) ndarray
        For `CANDIDATE_FEATURES`. They rank the candidates, and give the final score unless
        `outline_weights` do.
    outline_weights : (12,) ndarray or None
        For `CANDIDATE_FEATURES` followed by `OUTLINE_FEATURES`. They give the final score of a
        segmented candidate. None if the outline does not affect the score.
    """

    candidate_weights: Array
    outline_weights: Array | None = None

    def __post_init__(self) -> None:
        check_shape("candidate_weights", self.candidate_weights, (len(CANDIDATE_FEATURES),))
        if self.outline_weights is not None:
            feature_count = len(CANDIDATE_FEATURES + OUTLINE_FEATURES)
            check_shape("outline_weights", self.outline_weights, (feature_count,))
