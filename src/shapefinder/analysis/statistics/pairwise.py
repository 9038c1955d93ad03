"""Procrustes distances between group means, tested by residual randomization."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.analysis.statistics.linear_model import (
    DesignTerm,
    apply_permuted_weights,
    compute_residuals,
    count_as_extreme,
    generate_permutations,
    orthogonalize_terms,
)
from shapefinder.analysis.statistics.variables import Factor
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.progress import Progress, Steps


@dataclass(frozen=True)
class GroupDistance:
    """The Procrustes `distance` between the least-squares means of the groups `first` and `second`.

    `p` is its permutation p-value, and `p_holm` that value after Holm's correction for all pairs.
    """

    first: str
    second: str
    distance: float
    p: float
    p_holm: float


@dataclass(frozen=True)
class PairwiseComparison:
    """The `distances` of all pairs of groups, and the labels of the terms that they are `adjusted_for`."""

    distances: tuple[GroupDistance, ...]
    adjusted_for: tuple[str, ...]


def compare_groups_steps(
    shapes: Array, groups: Factor, covariates: Sequence[DesignTerm], permutation_count: int, seed: int
) -> Steps[PairwiseComparison]:
    """Compare the groups' means at the average of the covariates.

    The null model has the covariates only, and its residuals are permuted.

    Parameters
    ----------
    shapes : ndarray, shape (specimen_count, ...)
        The aligned coordinates.
    groups : Factor
        At least two groups.
    covariates : sequence of DesignTerm
        The terms to adjust for. One that is aliased with the groups, such as the region that populations
        are nested in, is left out.
    permutation_count, seed : int
        The number of random permutations, and their seed.

    Returns
    -------
    PairwiseComparison
    """
    specimen_count, group_count = len(shapes), len(groups.levels)
    responses = shapes.reshape(specimen_count, -1)
    group_term = DesignTerm(groups.name, groups.build_indicators())
    null_terms: list[DesignTerm] = []
    for term in covariates:
        if (
            orthogonalize_terms([*null_terms, term, group_term], specimen_count)[-1].shape[1]
            == group_count - 1
        ):
            null_terms.append(term)
    null_basis = np.hstack(orthogonalize_terms(null_terms, specimen_count))
    residuals = compute_residuals(responses, null_basis)
    # The basis is centred after its first column, so the indicators' coefficients are least-squares means.
    weights = np.linalg.pinv(np.hstack([group_term.columns, null_basis[:, 1:]]))[:group_count].T

    first, second = np.triu_indices(group_count, 1)

    def compute_squared_distances(orders: Array) -> Array:
        means = apply_permuted_weights(weights, orders, residuals)
        gram = means @ means.transpose(0, 2, 1)
        squares: Array = gram[:, first, first] + gram[:, second, second] - 2 * gram[:, first, second]
        return squares.clip(min=0)

    observed = compute_squared_distances(np.arange(specimen_count)[None])[0]
    extreme_counts, completed_count = np.zeros(len(first)), 0
    element_count = group_count * max(responses.shape)
    for orders in generate_permutations(specimen_count, permutation_count, seed, element_count):
        extreme_counts += count_as_extreme(compute_squared_distances(orders), observed)
        completed_count += len(orders)
        yield Progress("Pairwise distances", completed_count / (permutation_count + 1))
    p_values = extreme_counts / completed_count
    columns = zip(first, second, np.sqrt(observed), p_values, adjust_p_values(p_values), strict=True)
    distances = tuple(
        GroupDistance(groups.levels[i], groups.levels[j], float(distance), float(p), float(p_holm))
        for i, j, distance, p, p_holm in columns
    )
    return PairwiseComparison(distances, tuple(term.label for term in null_terms))


def adjust_p_values(p_values: Array) -> Array:
    """Return (test_count,) `p_values` after Holm's step-down correction."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return adjusted.clip(max=1)
