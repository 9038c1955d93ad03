"""The structural SVM of the And-Or tree paper, solved in its dual by sequential minimal optimisation (SMO).

The primal (equation 17) minimises ½|ω|² + Σ_k D_k ξ_k, subject to ω · Δφ ≥ loss - ξ_k for each cutting
plane of sample k. The multipliers here include the factor D that equations 18 and 19 write separately.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.parallel import Work, map_in_parallel

# A negative's plane is inactive if its constraint holds by more than this margin.
_PRUNING_MARGIN = 0.1
_PLANES_PER_TASK = 128

_KKT_TOLERANCE = 3e-3
_MAX_EPOCHS = 3000
_MIN_MULTIPLIER = 1e-12
_MIN_CURVATURE = 1e-9
# The MINSTD linear congruential generator, which shuffles the samples reproducibly.
_LCG_MULTIPLIER = 48271
_LCG_MODULUS = 2147483647


@dataclass(frozen=True, eq=False)
class CuttingPlane:
    """One constraint ω · Δφ ≥ `loss` - ξ, where Δφ is `sign` times `feature_vector`.

    Attributes
    ----------
    feature_vector : (node_count * leaf_size + root_size,) ndarray
        The features of each or-node's active leaf, then those of the root.
    sign : int
        The sample's label y: 1 or -1.
    sample_key : hashable
        Planes with the same key share one slack variable ξ.
    penalty : float
        The cost D_k of that slack; infinite for a hard constraint.
    fold : int
        The cross-validation fold, or -1 for a plane that is never held out.
    leaves : (node_count,) ndarray of int
        The active leaf of each or-node; empty for a plain linear SVM.
    loss : float
        The required margin, the paper's L(y_k, y, H).
    """

    feature_vector: Array
    sign: int
    sample_key: Hashable
    penalty: float
    fold: int = -1
    leaves: Array = field(default_factory=lambda: np.empty(0, np.int64))
    loss: float = 1.0


class StructuralSVM:
    """A working set of cutting planes with their dual variables.

    Parameters
    ----------
    leaf_size : int
        The length of a leaf's feature vector; 0 for a plain linear SVM.
    leaf_correlation : float
        The prior correlation between the weights of one or-node's leaves. The paper's regularizer has 0.
        Above 0, a leaf with few samples also learns from those of its siblings.

    Attributes
    ----------
    planes : list of CuttingPlane
        The working set.
    alpha : (plane_count,) ndarray
        The Lagrange multiplier of each plane.
    """

    def __init__(self, leaf_size: int = 0, leaf_correlation: float = 0.0) -> None:
        self._leaf_correlation = np.float32(leaf_correlation)
        self._leaf_size = leaf_size
        self.planes: list[CuttingPlane] = []
        self.alpha = np.empty(0)
        self._gram = np.empty((0, 0), np.float32)

    def add(self, planes: Sequence[CuttingPlane], alpha: Array | None = None) -> Work[None]:
        """Add planes to the working set and extend its Gram matrix.

        Parameters
        ----------
        planes : sequence of CuttingPlane
            The new planes.
        alpha : (len(planes),) ndarray, optional
            Their initial multipliers, for a warm start. The default is zeros.
        """
        previous_count = len(self.planes)
        self.planes += planes
        self.alpha = np.concatenate([self.alpha, np.zeros(len(planes)) if alpha is None else alpha])
        features = np.array([plane.feature_vector for plane in self.planes], np.float32)
        leaves = np.array([plane.leaves for plane in self.planes])
        signs = np.array([plane.sign for plane in self.planes], np.float32)
        gram = np.pad(self._gram, (0, len(planes)))
        leaf_size, node_count = self._leaf_size, leaves.shape[1]
        root_offset = leaf_size * node_count

        def fill_gram_rows(start: int) -> None:
            rows = slice(start, start + _PLANES_PER_TASK)
            columns = slice(rows.stop)
            products = features[rows, root_offset:] @ features[columns, root_offset:].T
            for node in range(node_count):
                # Different leaves occupy different blocks of φ (equation 9), so only the prior couples them.
                block = slice(node * leaf_size, (node + 1) * leaf_size)
                is_same_leaf = leaves[rows, node, None] == leaves[columns, node]
                products += np.maximum(is_same_leaf, self._leaf_correlation) * (
                    features[rows, block] @ features[columns, block].T
                )
            gram[rows, columns] = products * signs[rows, None] * signs[columns]
            gram[columns, rows] = gram[rows, columns].T

        yield from map_in_parallel(fill_gram_rows, range(previous_count, len(self.planes), _PLANES_PER_TASK))
        self._gram = gram

    def prune_inactive_planes(self) -> None:
        """Remove the negatives' planes that have a zero multiplier and are well outside the margin."""
        is_near_margin = self._compute_dual_gradient(self.alpha) > -_PRUNING_MARGIN
        is_positive = [plane.sign > 0 for plane in self.planes]
        kept_indices = np.flatnonzero((self.alpha > 0) | is_near_margin | is_positive)
        self.planes = [self.planes[index] for index in kept_indices]
        self.alpha = self.alpha[kept_indices]
        self._gram = self._gram[np.ix_(kept_indices, kept_indices)]

    def solve(self) -> None:
        """Set `alpha` to the optimum for the working set."""
        self.alpha = self.solve_dual()

    def solve_dual(self, held_out_fold: int | None = None) -> Array:
        """Equation 19: maximise the dual over the working set, starting from `alpha`, which is not modified.

        Parameters
        ----------
        held_out_fold : int, optional
            A fold whose planes are excluded.

        Returns
        -------
        (plane_count,) ndarray
            The optimal multipliers; 0 for the excluded planes.
        """
        indices_by_sample: dict[Hashable, list[int]] = {}
        for index, plane in enumerate(self.planes):
            if plane.fold != held_out_fold:
                indices_by_sample.setdefault(plane.sample_key, []).append(index)
        groups = indices_by_sample.values()
        plane_indices = np.array([index for group in groups for index in group], np.int64)
        offsets = np.cumsum([0, *map(len, groups)])
        penalties = np.array([self.planes[group[0]].penalty for group in groups], float)
        alpha = np.zeros(len(self.planes))
        alpha[plane_indices] = self.alpha[plane_indices]
        _run_smo(self._gram, plane_indices, offsets, penalties, alpha, self._compute_dual_gradient(alpha))
        return alpha

    def _compute_dual_gradient(self, alpha: Array) -> Array:
        """Return `loss` - ω · Δφ for each plane, which is also its constraint violation."""
        losses = np.array([plane.loss for plane in self.planes], np.float32)
        return losses - self._gram @ alpha.astype(np.float32)

    def compute_squared_norm(self) -> float:
        """Return |ω|² for the current `alpha`."""
        return float(self.alpha @ (self._gram @ self.alpha.astype(np.float32)))

    def compute_weights(self, alpha: Array, max_leaves: int = 0) -> tuple[Array, Array]:
        """Equation 18: compute the primal weights ω as the sum of the planes' Δφ, weighted by `alpha`.

        Parameters
        ----------
        alpha : (plane_count,) ndarray
            The multipliers.
        max_leaves : int
            The maximum number of leaves of an or-node.

        Returns
        -------
        leaf_weights : (node_count, max_leaves, leaf_size) ndarray
            Without `leaf_correlation`, zero for the leaves that no plane uses.
        root_weights : (root_size,) ndarray
            All the weights of a plain linear SVM.
        """
        support = np.flatnonzero(alpha > 0) if alpha.any() else np.zeros(1, int)
        features = np.array([self.planes[index].feature_vector for index in support], np.float32)
        leaves = np.array([self.planes[index].leaves for index in support])
        signed_alpha = (alpha[support] * [self.planes[index].sign for index in support]).astype(np.float32)
        leaf_size, node_count = self._leaf_size, leaves.shape[1]
        leaf_weights = np.empty((node_count, max_leaves, leaf_size), np.float32)
        for node in range(node_count):
            is_active = np.arange(max_leaves)[:, None] == leaves[:, node]
            node_features = features[:, node * leaf_size : (node + 1) * leaf_size]
            leaf_weights[node] = (
                np.maximum(is_active, self._leaf_correlation) * signed_alpha
            ) @ node_features
        return leaf_weights, signed_alpha @ features[:, node_count * leaf_size :]


@kernel
def _run_smo(
    gram: Array, plane_indices: Array, offsets: Array, penalties: Array, alpha: Array, gradient: Array
) -> None:
    """Optimise `alpha` in place, keeping `gradient` equal to the dual's gradient.

    The planes of sample k are `plane_indices[offsets[k] : offsets[k + 1]]`. Each step takes one sample and
    transfers multiplier from its least violated plane (`down`) to its most violated (`up`). Index -1 is the
    sample's true label: a plane with Δφ = 0, whose multiplier is `penalties[k]` minus those of the others.
    """
    random_state = 1
    sample_order = np.arange(len(penalties))
    for _ in range(_MAX_EPOCHS):
        max_gap = 0.0
        for position in range(len(sample_order)):
            # A Fisher-Yates shuffle: a fixed order converges far more slowly.
            random_state = (random_state * _LCG_MULTIPLIER) % _LCG_MODULUS
            swap_position = position + random_state % (len(sample_order) - position)
            sample = sample_order[swap_position]
            sample_order[swap_position], sample_order[position] = sample_order[position], sample

            up, max_gradient = -1, 0.0
            down, min_gradient = -1, np.inf
            true_label_alpha = penalties[sample]
            for offset in range(offsets[sample], offsets[sample + 1]):
                plane = plane_indices[offset]
                true_label_alpha -= alpha[plane]
                if gradient[plane] > max_gradient:
                    up, max_gradient = plane, gradient[plane]
                if alpha[plane] > 0 and gradient[plane] < min_gradient:
                    down, min_gradient = plane, gradient[plane]
            if true_label_alpha > _MIN_MULTIPLIER and min_gradient > 0:
                down, min_gradient = -1, 0.0
            gap = max_gradient - min_gradient
            if gap <= _KKT_TOLERANCE:
                continue
            max_gap = max(max_gap, gap)

            # These factors are 0 for the true label, which cancels its terms.
            up_factor, down_factor = np.float32(up >= 0), np.float32(down >= 0)
            curvature = up_factor * gram[up, up] + down_factor * (
                gram[down, down] - 2 * up_factor * gram[up, down]
            )
            step = min(gap / max(curvature, _MIN_CURVATURE), alpha[down] if down >= 0 else true_label_alpha)
            alpha[up] += up_factor * step
            alpha[down] -= down_factor * step
            up_row, down_row = gram[up], gram[down]
            increase, decrease = np.float32(up_factor * step), np.float32(down_factor * step)
            for plane in range(len(gradient)):
                gradient[plane] -= increase * up_row[plane] - decrease * down_row[plane]
        if max_gap == 0:
            break
