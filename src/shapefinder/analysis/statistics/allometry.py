"""The regression of shape on log centroid size, and the removal of its effect."""

from dataclasses import dataclass

import numpy as np

from shapefinder.analysis.statistics.anova import SIGNIFICANCE_LEVEL, AnovaRow, compute_anova_steps
from shapefinder.analysis.statistics.linear_model import build_design_term
from shapefinder.analysis.statistics.variables import LOG_SIZE, Factor
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Steps

GROUP_TERM = "group"
_SLOPES_TERM = f"{GROUP_TERM}:{LOG_SIZE}"
_MIN_LOG_SIZE_DEVIATION = 1e-4
"""Below this, the sizes were standardised and differ only by rounding."""


@dataclass(frozen=True, eq=False)
class Allometry:
    """The common allometry of the groups.

    Attributes
    ----------
    slope : ndarray, shape (point_count, 2)
        The change of shape for each unit of log centroid size, pooled within groups.
    scores : ndarray, shape (specimen_count,)
        The regression scores: the centred shapes projected on the direction of `slope`.
    anova : tuple of AnovaRow
        The test of `log_size`. With groups, it follows `group` and precedes `group:log_size`, which tests
        whether their slopes differ.
    """

    slope: Array
    scores: Array
    anova: tuple[AnovaRow, ...]

    @property
    def has_unequal_slopes(self) -> bool:
        """Whether the groups' slopes differ significantly."""
        return any(row.term == _SLOPES_TERM and (row.p or 1) < SIGNIFICANCE_LEVEL for row in self.anova)


def fit_allometry_steps(
    shapes: Array, log_sizes: Array, groups: Factor | None, permutation_count: int, seed: int
) -> Steps[Allometry]:
    """Regress shape on log size within groups, so that differences between groups do not bias the slope.

    Parameters
    ----------
    shapes : ndarray, shape (specimen_count, point_count, 2)
        The aligned coordinates.
    log_sizes : ndarray, shape (specimen_count,)
        The natural logarithms of the centroid sizes, all in one unit.
    groups : Factor or None
    permutation_count, seed : int
        The number of random permutations, and their seed.

    Returns
    -------
    Allometry
    """
    deviations = log_sizes - (groups.compute_means(log_sizes)[groups.codes] if groups else log_sizes.mean())
    if deviations.std() < _MIN_LOG_SIZE_DEVIATION:
        raise ShapefinderError(f"the centroid sizes do not vary{' within groups' if groups else ''}")
    terms = [build_design_term(LOG_SIZE, [log_sizes])]
    if groups:
        terms.insert(0, build_design_term(GROUP_TERM, [groups]))
        # A slope for each group needs a third specimen in some group, or it fits exactly.
        if groups.counts.max() > 2:
            terms.append(build_design_term(_SLOPES_TERM, [groups, log_sizes]))
    anova = yield from compute_anova_steps(shapes, terms, permutation_count, seed)
    slope = np.tensordot(deviations, shapes, axes=1) / (deviations @ deviations)
    scores = np.tensordot(shapes - shapes.mean(axis=0), slope / (np.linalg.norm(slope) or 1), axes=2)
    return Allometry(slope, scores, anova)


def remove_allometry(shapes: Array, log_sizes: Array, allometry: Allometry) -> Array:
    """Return the (specimen_count, point_count, 2) shapes as predicted at the mean of `log_sizes`."""
    corrected: Array = shapes - np.multiply.outer(log_sizes - log_sizes.mean(), allometry.slope)
    return corrected
