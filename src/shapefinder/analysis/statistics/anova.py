"""Procrustes ANOVA with sequential sums of squares and residual randomization (RRPP)."""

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
from shapefinder.analysis.statistics.ordination import MIN_VARIANCE, compute_total_ss
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps

SIGNIFICANCE_LEVEL = 0.05
"""A diagnostic test with a smaller p-value gives a warning."""

_STAGE = "Procrustes ANOVA"


@dataclass(frozen=True)
class AnovaRow:
    """A row of an ANOVA table. A statistic that does not apply to the row is None.

    Attributes
    ----------
    term : str
        The term's label, "Residuals" or "Total".
    df : int
        The degrees of freedom; 0 for a term that is aliased with earlier ones.
    ss, ms : float
        The sequential sum of squares and the mean square, in squared Procrustes distance.
    r_squared : float
        The fraction of the total sum of squares.
    f : float
        The ratio of `ms` to the residual mean square.
    z : float
        The effect size: the standard deviate of log F in its permutation distribution.
    p : float
        The fraction of permutations, the observed order included, whose F is at least `f`.
    """

    term: str
    df: int
    ss: float
    ms: float | None = None
    r_squared: float | None = None
    f: float | None = None
    z: float | None = None
    p: float | None = None


def compute_anova_steps(
    shapes: Array, terms: Sequence[DesignTerm], permutation_count: int, seed: int
) -> Steps[tuple[AnovaRow, ...]]:
    """Test each term by permuting the residuals of the model that has only the terms before it.

    Parameters
    ----------
    shapes : ndarray, shape (specimen_count, ...)
        The aligned coordinates, or any other multivariate response.
    terms : sequence of DesignTerm
        The model's terms in order, without the intercept.
    permutation_count, seed : int
        The number of random permutations, and their seed.

    Returns
    -------
    tuple of AnovaRow
        A row for each term, then "Residuals" and "Total".

    References
    ----------
    Collyer, Sekora and Adams (2015), Heredity 115, 357-365.
    """
    specimen_count = len(shapes)
    responses = shapes.reshape(specimen_count, -1)
    bases = orthogonalize_terms(terms, specimen_count)
    full_basis = np.hstack(bases)
    residual_df = specimen_count - full_basis.shape[1]
    if residual_df < 1:
        raise ShapefinderError(
            f"the model has {full_basis.shape[1]} parameters for {specimen_count} specimens, which leaves "
            "no residual degrees of freedom"
        )
    total_ss = compute_total_ss(responses)
    residual_ss = float(np.sum(compute_residuals(responses, full_basis) ** 2))
    if residual_ss <= MIN_VARIANCE * specimen_count:
        raise ShapefinderError("the shapes have no residual variation, so no term can be tested")

    rows, start = [], 1
    for index, (term, basis) in enumerate(zip(terms, bases[1:], strict=True)):
        df = basis.shape[1]
        if not df:
            rows.append(AnovaRow(term.label, 0, 0.0))
            continue
        residuals = compute_residuals(responses, full_basis[:, :start])
        reduced_ss = np.sum(residuals**2)
        f_values: list[float] = []
        element_count = full_basis.shape[1] * max(responses.shape)
        for orders in generate_permutations(specimen_count, permutation_count, seed, element_count):
            # The reduced model's fitted values lie in its own span, so they affect neither sum of squares.
            column_ss = np.sum(apply_permuted_weights(full_basis, orders, residuals) ** 2, axis=2)
            error_ss = np.maximum(reduced_ss - column_ss.sum(axis=1), MIN_VARIANCE)
            f_values.extend(column_ss[:, start : start + df].sum(axis=1) / df / (error_ss / residual_df))
            yield Progress(_STAGE, (index + len(f_values) / (permutation_count + 1)) / len(terms))
        ss = float(np.sum((basis.T @ residuals) ** 2))
        f = ss / df / (residual_ss / residual_df)
        p = float(count_as_extreme(np.array(f_values), f_values[0]) / len(f_values))
        rows.append(
            AnovaRow(term.label, df, ss, ss / df, ss / total_ss, f, _compute_effect_size(f_values), p)
        )
        start += df
    rows.append(
        AnovaRow("Residuals", residual_df, residual_ss, residual_ss / residual_df, residual_ss / total_ss)
    )
    rows.append(AnovaRow("Total", specimen_count - 1, total_ss))
    return tuple(rows)


def _compute_effect_size(f_values: Sequence[float]) -> float | None:
    """`f_values[0]` is the observed statistic."""
    logarithms = np.log(np.maximum(f_values, MIN_VARIANCE))
    deviation = logarithms.std()
    return float((logarithms[0] - logarithms.mean()) / deviation) if deviation > 0 else None
