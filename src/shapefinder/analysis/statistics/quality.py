"""Checks of the measurements: repeatability, prediction error, confounding with origin, and outliers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.analysis.statistics.anova import SIGNIFICANCE_LEVEL
from shapefinder.analysis.statistics.ordination import MIN_VARIANCE, compute_total_ss
from shapefinder.analysis.statistics.variables import ORIGIN, Factor
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list

_OUTLIER_IQR_FACTOR = 1.5


@dataclass(frozen=True)
class Repeatability:
    """The agreement between repeated digitisations of the same individuals.

    Attributes
    ----------
    individual_count, digitisation_count : int
        The individuals that were digitised more than once, and their digitisations.
    repeatability : float
        The intraclass correlation: the fraction of shape variance that lies among individuals.
    rms_distance : float
        The root mean square Procrustes distance between two digitisations of one individual.
    """

    individual_count: int
    digitisation_count: int
    repeatability: float
    rms_distance: float


@dataclass(frozen=True)
class PredictionError:
    """The agreement of predicted shapes with manual shapes that the model was not trained on.

    Attributes
    ----------
    specimen_count : int
    rms_distance : float
        The root mean square Procrustes distance between a specimen's two shapes.
    bias : float
        The Procrustes distance between the mean predicted and the mean manual shape.
    variance_kept : float
        The variance of the predicted shapes divided by that of the manual shapes. It is below 1 where
        predictions shrink toward the mean, which makes groups look more alike.
    r_squared : float
        One minus the sum of squared errors divided by the manual shapes' sum of squares.
    """

    specimen_count: int
    rms_distance: float
    bias: float
    variance_kept: float
    r_squared: float


@dataclass(frozen=True)
class Outlier:
    """The specimen at `index` lies at the Procrustes `distance` from its group's mean shape.

    `point_index` is its point with the largest deviation.
    """

    index: int
    distance: float
    point_index: int


def compute_repeatability(shapes: Array, individuals: Factor) -> Repeatability:
    """Estimate variance components by a one-way Procrustes ANOVA of the repeated individuals.

    Parameters
    ----------
    shapes : ndarray, shape (digitisation_count, point_count, 2)
        Jointly aligned digitisations.
    individuals : Factor
        The individual of each. Their numbers of digitisations may differ.

    Returns
    -------
    Repeatability
    """
    is_repeated = individuals.counts > 1
    counts = individuals.counts[is_repeated]
    if len(counts) < 2:
        raise ShapefinderError(f"repeatability needs at least 2 repeated individuals, not {len(counts)}")
    total_count = int(counts.sum())
    means = individuals.compute_means(shapes)
    repeated_shapes = shapes[is_repeated[individuals.codes]]
    within_ss = np.sum((shapes - means[individuals.codes]) ** 2)
    among_ss = compute_total_ss(repeated_shapes) - within_ss
    within_ms, among_ms = within_ss / (total_count - len(counts)), among_ss / (len(counts) - 1)
    effective_count = (total_count - np.sum(counts**2) / total_count) / (len(counts) - 1)
    among_variance = max((among_ms - within_ms) / effective_count, 0)
    repeatability = among_variance / max(among_variance + within_ms, MIN_VARIANCE)
    return Repeatability(len(counts), total_count, float(repeatability), float(np.sqrt(2 * within_ms)))


def compute_prediction_error(manual: Array, predicted: Array) -> PredictionError:
    """Compare jointly aligned `manual` and `predicted` shapes, both (specimen_count, point_count, 2)."""
    if len(manual) < 2:
        raise ShapefinderError(f"prediction error needs at least 2 detected specimens, not {len(manual)}")
    errors = predicted - manual
    error_ss = float(np.sum(errors**2))
    manual_ss = max(compute_total_ss(manual), MIN_VARIANCE)
    return PredictionError(
        specimen_count=len(manual),
        rms_distance=float(np.sqrt(error_ss / len(manual))),
        bias=float(np.linalg.norm(errors.mean(axis=0))),
        variance_kept=compute_total_ss(predicted) / manual_ss,
        r_squared=1 - error_ss / manual_ss,
    )


def list_confounding_warnings(is_manual: Array, factors: Sequence[Factor]) -> list[str]:
    """Return a line for each factor whose levels differ in their fraction of manual specimens.

    The test is Pearson's chi-squared. `is_manual` has the shape (specimen_count,).
    """
    fraction = is_manual.mean()
    if fraction in (0, 1):
        return []
    from scipy.special import chdtrc

    warnings = []
    for factor in factors:
        if factor.name == ORIGIN or len(factor.levels) < 2:
            continue
        fractions = factor.compute_means(is_manual)
        statistic = np.sum(factor.counts * (fractions - fraction) ** 2) / (fraction * (1 - fraction))
        if chdtrc(len(factor.levels) - 1, statistic) < SIGNIFICANCE_LEVEL:
            counts = [
                f"{round(level_fraction * count)} of {count} in {level}"
                for level, level_fraction, count in zip(factor.levels, fractions, factor.counts, strict=True)
            ]
            warnings.append(
                f"Manual and predicted specimens are confounded with {factor.name} (manual: "
                f"{format_truncated_list(counts)}), so a bias of the model can appear as a group difference. "
                f"Annotate the groups evenly, or put {ORIGIN} first in the formula."
            )
    return warnings


def find_outliers(shapes: Array, groups: Factor | None) -> tuple[Outlier, ...]:
    """Return the specimens whose distance from their group's mean exceeds Tukey's upper fence, largest first.

    The fence is the upper quartile plus 1.5 interquartile ranges. `shapes` is (specimen_count, k, 2).
    """
    means = groups.compute_means(shapes)[groups.codes] if groups else shapes.mean(axis=0)
    deviations = np.linalg.norm(shapes - means, axis=2)
    distances = np.linalg.norm(deviations, axis=1)
    lower, upper = np.quantile(distances, [0.25, 0.75])
    threshold = upper + _OUTLIER_IQR_FACTOR * (upper - lower) + np.sqrt(MIN_VARIANCE)
    return tuple(
        Outlier(int(index), float(distances[index]), int(deviations[index].argmax()))
        for index in np.argsort(-distances, kind="stable")
        if distances[index] > threshold
    )
