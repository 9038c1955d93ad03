"""Design matrices and residual randomization, shared by the permutation tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.analysis.statistics.variables import Factor, Variable, cross_factors
from shapefinder.core.runtime.arrays import Array

_RANK_TOLERANCE = 1e-8
_TIE_TOLERANCE = 1e-9
"""A permutation that reproduces the observed statistic counts, whatever its rounding error."""
_MAX_BATCH_ELEMENTS = 2_000_000


@dataclass(frozen=True, eq=False)
class DesignTerm:
    """A term's `label` and its (specimen_count, column_count) `columns` of the design matrix."""

    label: str
    columns: Array


def build_design_term(label: str, variables: Sequence[Variable]) -> DesignTerm:
    """Return the main effect or interaction of `variables`, with an indicator column for each cell.

    The columns are redundant. `orthogonalize_terms` removes the redundancy, so no contrasts are chosen.
    """
    factors = [variable for variable in variables if isinstance(variable, Factor)]
    columns = cross_factors(factors).build_indicators() if factors else np.ones((1, 1))
    for variable in variables:
        if not isinstance(variable, Factor):
            columns = columns * variable[:, None]
    return DesignTerm(label, columns)


def orthogonalize_terms(terms: Sequence[DesignTerm], specimen_count: int) -> list[Array]:
    """Return orthonormal bases of the intercept, then of what each term adds to the terms before it.

    Each basis has the shape (specimen_count, degrees of freedom); that of an aliased term has no column.
    """
    bases = [np.full((specimen_count, 1), specimen_count**-0.5)]
    for term in terms:
        norms = np.linalg.norm(term.columns, axis=0)
        columns = term.columns / np.where(norms > 0, norms, 1)
        previous = np.hstack(bases)
        # The second pass removes the rounding error of the first.
        residuals = compute_residuals(compute_residuals(columns, previous), previous)
        vectors, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
        bases.append(vectors[:, singular_values > _RANK_TOLERANCE])
    return bases


def compute_residuals(responses: Array, basis: Array) -> Array:
    """Return (n, p) `responses` minus their projection on the orthonormal (n, q) `basis`."""
    residuals: Array = responses - basis @ (basis.T @ responses)
    return residuals


def generate_permutations(
    specimen_count: int, permutation_count: int, seed: int, elements_per_permutation: int
) -> Iterator[Array]:
    """Yield (batch_size, specimen_count) row orders: the identity, then `permutation_count` random ones.

    `elements_per_permutation` is the size of the caller's arrays for one permutation. It limits the batch
    size, which does not affect the sequence.
    """
    rng = np.random.default_rng(seed)
    identity = np.arange(specimen_count)
    yield identity[None]
    batch_size = max(1, _MAX_BATCH_ELEMENTS // elements_per_permutation)
    for start in range(0, permutation_count, batch_size):
        yield rng.permuted(np.tile(identity, (min(batch_size, permutation_count - start), 1)), axis=1)


def apply_permuted_weights(weights: Array, orders: Array, residuals: Array) -> Array:
    """Return the (batch_size, q, p) products of (n, q) `weights`, in each row order, with (n, p) `residuals`.

    This equals applying the inverse permutation to the residuals, and is one matrix product for the batch.
    """
    permuted = weights[orders].transpose(0, 2, 1).reshape(-1, len(weights))
    products: Array = permuted @ residuals
    return products.reshape(len(orders), weights.shape[1], residuals.shape[1])


def count_as_extreme(statistics: Array, observed: Array | float) -> Array:
    """Count along axis 0 the non-negative `statistics` that are at least the `observed` ones."""
    counts: Array = (statistics >= observed * (1 - _TIE_TOLERANCE)).sum(axis=0)
    return counts
