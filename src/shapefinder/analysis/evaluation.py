"""The result of testing a model on specimens that it was not trained on."""

from dataclasses import dataclass
from functools import cached_property

from shapefinder.analysis.scoring import Match, Scores, compute_scores
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.runtime.text import format_count

_MIN_RELATIVE_ERROR_GAIN = 0.1
_MIN_SCORE_GAIN = 0.02
"""The smallest increase of F1 or outline IoU that counts as an improvement."""


@dataclass(frozen=True)
class LearningCurvePoint:
    """The `scores` of models that were each trained on `examples` specimens, on average."""

    examples: float
    scores: Scores


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Held-out detections matched to their annotations.

    Attributes
    ----------
    method : str
        A description of how specimens were held out.
    scheme : Scheme
    min_score : float
        The score threshold of all figures but average precision.
    outcomes : tuple of Match
        One for each specimen and for each false detection.
    learning_curve : tuple of LearningCurvePoint
        From the fewest examples to all; empty if it was not measured.
    notes : tuple of str
        Messages about the test set, such as which images were left out.
    """

    method: str
    scheme: Scheme
    min_score: float
    outcomes: tuple[Match, ...]
    learning_curve: tuple[LearningCurvePoint, ...] = ()
    notes: tuple[str, ...] = ()

    @cached_property
    def scores(self) -> Scores:
        """The figures, pooled over all specimens."""
        return compute_scores(self.outcomes, self.min_score)

    @property
    def more_examples_help(self) -> bool | None:
        """Whether the last doubling of the examples improved the scores; None without a learning curve."""
        if not self.learning_curve:
            return None
        before, after = (point.scores for point in self.learning_curve[-2:])
        max_error = (1 - _MIN_RELATIVE_ERROR_GAIN) * (before.mean_error or 0)
        return (
            after.f1 - before.f1 >= _MIN_SCORE_GAIN
            or (after.outline_overlap or 0) - (before.outline_overlap or 0) >= _MIN_SCORE_GAIN
            or (after.mean_error is not None and after.mean_error < max_error)
        )

    def summary(self) -> list[str]:
        """Return the main figures and the notes. The learning curve's verdict, if any, comes last."""
        scores = self.scores
        false_count = format_count(scores.false_detections, "false detection")
        lines = [f"Found {scores.hits} of {scores.specimens} specimens, with {false_count}."]
        if scores.mean_error is not None:
            lines.append(
                f"Landmark error: mean {scores.mean_error:.2f}%, median {scores.median_error:.2f}% of length."
            )
        if scores.outline_overlap is not None:
            lines.append(f"Outline overlap: {scores.outline_overlap:.2f} (1 is exact).")
        lines += self.notes
        if self.more_examples_help is not None:
            before, after = (round(point.examples) for point in self.learning_curve[-2:])
            verdict = "better, so more should help" if self.more_examples_help else "little or no better"
            lines.append(f"With {after} examples in place of {before}, results were {verdict}.")
        return lines
