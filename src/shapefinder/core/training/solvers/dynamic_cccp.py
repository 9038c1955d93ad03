"""Dynamic CCCP (dCCCP): joint learning of an And-Or tree's weights and structure.

Section, step and equation numbers are those of the And-Or tree paper.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.models.and_or_tree.latent_inference import (
    LatentVariables,
    compute_feature_vector,
    select_longest_contours,
)
from shapefinder.core.models.and_or_tree.structure import (
    DEFORMATION_OFFSET,
    DENSE_OFFSET,
    GEOMETRY_OFFSET,
    TreeStructure,
)
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.and_or_tree.window_features import WindowFeatures
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.runtime.progress import Progress
from shapefinder.core.training.solvers.isodata import cluster_isodata
from shapefinder.core.training.solvers.structural_svm import CuttingPlane, StructuralSVM

logger = logging.getLogger(__name__)

_MIN_RELATIVE_IMPROVEMENT = 0.01

# The cutting-plane method. It stops once the violated constraints are a small fraction of the working set.
_MAX_CUTTING_PLANE_ITERATIONS = 4
_MAX_NEW_PLANES = 400
# A leaf of contours alone has so many alternatives that the weights are solved again after each batch.
_NEGATIVES_PER_BATCH = 100
_BATCHED_PASS_COUNT = 2
_MIN_VIOLATION = 0.03
_MIN_VIOLATED_FRACTION = 0.02
_NEGATIVE_MARGIN_SCORE = -1.0
# A negative that scores below this adds nothing to the objective, and is dropped.
_MIN_NEGATIVE_SCORE = -1.25

# The indices of dy² and dx² within the deformation features (dy, dx, dy², dx²).
_QUADRATIC_DEFORMATION_TERMS = (2, 3)
_MIN_QUADRATIC_DEFORMATION_WEIGHT = 0.005

# For a tree that scores pieces: the prior correlation between the weights of one or-node's leaves.
_LEAF_CORRELATION = 0.5
_MAX_CLUSTERED_SAMPLES = 400
_WINDOWS_PER_TASK = 32


@dataclass(frozen=True, eq=False)
class Sample:
    """A training sample X_k.

    Attributes
    ----------
    windows : tuple of WindowFeatures
        One window for a negative. Where a positive has several, the choice among them is latent.
    fold : int
        The cross-validation fold, or -1 for a sample that is never held out.
    weight : float
        The factor on the penalty D for this sample.
    """

    windows: tuple[WindowFeatures, ...]
    fold: int = -1
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class LatentSample:
    """A sample with an assignment of its latent variables.

    Attributes
    ----------
    sample : Sample
        The sample X_k.
    window : WindowFeatures
        The selected one of `sample.windows`.
    latent : LatentVariables
        The assignment H.
    feature_vector : (feature_count,) ndarray
        φ(X_k, H) of equation 9, without the zero blocks of the inactive leaves.
    """

    sample: Sample
    window: WindowFeatures
    latent: LatentVariables
    feature_vector: Array


NegativeMiner = Callable[[AndOrTree], Work[list[Sample]]]
"""Returns hard negatives for a tree. No negative is returned twice."""


class DynamicCCCPSolver:
    """The state of dCCCP, with one method for each step of section 3.2.

    Parameters
    ----------
    structure : TreeStructure
        The initial, regular layout of the or-nodes.
    positives : sequence of Sample
        The positive samples.
    parameters : Parameters
        Supplies `penalty` (the paper's D) and `max_leaves`.

    Attributes
    ----------
    structure : TreeStructure
        The current anchors and leaves.
    positives : list of LatentSample
        The positives with their current latent variables.
    negatives : list of Sample
        The negatives that are near or inside the margin.
    objective : float
        The value of equation 17 after the last `estimate_weights`.
    """

    def __init__(self, structure: TreeStructure, positives: Sequence[Sample], parameters: Parameters) -> None:
        self.structure = structure
        self.parameters = parameters
        self.positives = [self._assign_longest_contours(sample) for sample in positives]
        self.negatives: list[Sample] = []
        self.objective = np.inf
        self._svm = StructuralSVM()
        self._negatives_by_plane: dict[CuttingPlane, LatentSample] = {}

    def initialise(self, negatives: Sequence[Sample]) -> Work[None]:
        """Section 3.3: cluster the longest contours without a constraint, then estimate the first weights."""
        yield from self.update_structure(epsilon=1.0)
        self.negatives = list(negatives)
        initial_negatives = [self._assign_longest_contours(sample) for sample in negatives[:_MAX_NEW_PLANES]]
        node_leaves = [np.flatnonzero(mask) for mask in self.structure.leaf_mask]
        for index, negative in enumerate(initial_negatives):
            # Round-robin assignment gives every leaf some negatives.
            negative.latent.leaves[:] = [leaves[index % len(leaves)] for leaves in node_leaves]
        yield from self.estimate_weights(initial_negatives)

    def estimate_latent_variables(self) -> Work[None]:
        """Step 1: find each positive's H*, which defines the hyperplane q of equation 16.

        Inference is not an exact maximum, so the previous assignment is kept where it scores higher.
        """
        tree = self.build_tree()

        def infer_positive(positive: LatentSample) -> LatentSample:
            results = [(*tree.infer(window), window) for window in positive.sample.windows]
            score, latent, window = max(results, key=lambda result: result[0])
            if score > tree.compute_score(positive.feature_vector, positive.latent.leaves):
                return self._assign_latent(positive.sample, window, latent)
            return positive

        self.positives = yield from map_in_parallel(infer_positive, self.positives)

    def update_structure(self, epsilon: float) -> Work[None]:
        """Step 2: recluster each or-node's contours into leaves, and move its anchor to the mean block.

        Parameters
        ----------
        epsilon : float
            The maximum fraction of an or-node's contours that may change leaf. It bounds |q - q^d|.
        """
        structure, max_leaves = self.structure, self.parameters.max_leaves
        previous_labels = np.array([positive.latent.leaves for positive in self.positives])
        appearance_indices = np.r_[:GEOMETRY_OFFSET, DENSE_OFFSET : structure.leaf_size]
        # Only an evenly spaced subset is clustered, which keeps the cost linear in the number of positives.
        subset = np.unique(np.linspace(0, len(previous_labels) - 1, _MAX_CLUSTERED_SAMPLES).astype(int))

        def cluster_node(node: int) -> Array:
            feature_indices = node * structure.leaf_size + appearance_indices
            points = np.array([positive.feature_vector[feature_indices] for positive in self.positives])
            labels = previous_labels[:, node].copy()
            labels[subset] = cluster_isodata(points[subset], labels[subset], max_leaves, epsilon)
            # Any other positive changes leaf if its nearest neighbour in the subset did.
            nearest = ((points[subset] ** 2).sum(axis=1) - 2 * points @ points[subset].T).argmin(axis=1)
            neighbour_labels = labels[subset][nearest]
            is_reassigned = neighbour_labels != previous_labels[subset, node][nearest]
            return np.where(is_reassigned, neighbour_labels, labels)

        node_labels = np.array((yield from map_in_parallel(cluster_node, range(len(structure.anchors)))))
        self.structure = replace(
            structure,
            leaf_mask=(node_labels[..., None] == np.arange(max_leaves)).any(axis=1),
            anchors=np.mean([positive.latent.corners for positive in self.positives], axis=0),
        )
        self.positives = [
            self._assign_latent(
                positive.sample, positive.window, replace(positive.latent, leaves=leaves.copy())
            )
            for positive, leaves in zip(self.positives, node_labels.T, strict=True)
        ]

    def estimate_weights(self, initial_negatives: Sequence[LatentSample] = ()) -> Work[None]:
        """Step 3: solve the structural SVM of equation 17 by the cutting-plane method.

        Parameters
        ----------
        initial_negatives : sequence of LatentSample
            Negatives whose planes start in the working set, beside the last round's support vectors.
        """
        yield from self._warm_start_svm(initial_negatives)
        iteration_count = _MAX_CUTTING_PLANE_ITERATIONS
        if self.structure.scores_pieces:
            batch_count, iteration_count = ceil(len(self.negatives) / _NEGATIVES_PER_BATCH), 1
            for batch in list(range(batch_count)) * _BATCHED_PASS_COUNT:
                _, _, violators = yield from self._solve_and_separate(self.negatives[batch::batch_count])
                yield from self._add_negatives(violators)
        for iteration in range(1, iteration_count + 1):
            tree, negative_scores, violators = yield from self._solve_and_separate(self.negatives)
            has_converged = len(violators) <= _MIN_VIOLATED_FRACTION * len(self._svm.planes)
            if has_converged or iteration == iteration_count:
                break
            yield from self._add_negatives(violators)

        self.objective = self._compute_objective(tree, negative_scores)
        self.negatives = [
            sample
            for sample, score in zip(self.negatives, negative_scores, strict=True)
            if score > _MIN_NEGATIVE_SCORE
        ]

    def build_tree(self, held_out_fold: int | None = None) -> AndOrTree:
        """Return the current tree; with `held_out_fold`, its weights are solved without that fold."""
        alpha = self._svm.alpha if held_out_fold is None else self._svm.solve_dual(held_out_fold)
        return AndOrTree(self.structure, *self._svm.compute_weights(alpha, self.parameters.max_leaves))

    def select_exemplars(self) -> tuple[tuple[Array, ...], ...]:
        """Select, for each leaf, the positive contour that is nearest to the mean of the leaf's contours.

        Returns
        -------
        tuple of tuple of (point_count, 2) ndarray
            For each or-node, one contour for each of its leaves, in template coordinates.
        """

        def select_exemplar(node: int, leaf: int) -> Array:
            members = [positive for positive in self.positives if positive.latent.leaves[node] == leaf]
            if not members:
                return np.empty((0, 2))
            start = node * self.structure.leaf_size
            features = np.array([m.feature_vector[start : start + DEFORMATION_OFFSET] for m in members])
            exemplar = members[((features - features.mean(axis=0)) ** 2).sum(axis=1).argmin()]
            return self.structure.grid.to_template(exemplar.latent.get_contours(exemplar.window)[node])

        return tuple(
            tuple(select_exemplar(node, leaf) for leaf in np.flatnonzero(mask).tolist())
            for node, mask in enumerate(self.structure.leaf_mask)
        )

    def _warm_start_svm(self, initial_negatives: Sequence[LatentSample]) -> Work[None]:
        """Rebuild the working set for the current structure, keeping the support vectors' multipliers."""
        support = {
            plane: alpha for plane, alpha in zip(self._svm.planes, self._svm.alpha, strict=True) if alpha > 0
        }
        positive_alphas = {plane.sample_key: alpha for plane, alpha in support.items() if plane.sign > 0}
        planes = [self._create_plane(positive, 1) for positive in self.positives]
        planes += self._create_deformation_constraints()
        alphas = [positive_alphas.get(plane.sample_key, 0.0) for plane in planes]

        nodes = np.arange(len(self.structure.anchors))
        previous_negatives, self._negatives_by_plane = self._negatives_by_plane, {}
        for plane, negative in previous_negatives.items():
            if plane in support and self.structure.leaf_mask[nodes, plane.leaves].all():
                # The anchors have moved, so the deformation features must be computed again.
                updated = self._assign_latent(negative.sample, negative.window, negative.latent)
                planes.append(self._create_plane(updated, -1))
                alphas.append(support[plane])
        planes += [self._create_plane(negative, -1) for negative in initial_negatives]
        alphas += [0.0] * len(initial_negatives)
        self._svm = StructuralSVM(self.structure.leaf_size, _LEAF_CORRELATION * self.structure.scores_pieces)
        yield from self._svm.add(planes, np.array(alphas))

    def _solve_and_separate(
        self, negatives: Sequence[Sample]
    ) -> Work[tuple[AndOrTree, Array, list[tuple[Sample, LatentVariables]]]]:
        """Solve for the working set. Return the tree, its scores of `negatives`, and the most violated.

        A negative is violated if it scores above what its margin and slack allow.
        """
        self._svm.solve()
        self._svm.prune_inactive_planes()
        tree = self.build_tree()
        results = yield from _infer_negatives(tree, negatives)
        scores = np.array([score for score, _ in results])
        score_bounds: dict[Hashable, float] = dict.fromkeys(negatives, _NEGATIVE_MARGIN_SCORE)
        for plane in self._svm.planes:
            if plane.sample_key in score_bounds:
                score = tree.compute_score(plane.feature_vector, plane.leaves)
                score_bounds[plane.sample_key] = max(score_bounds[plane.sample_key], score)
        violations = scores - [score_bounds[sample] for sample in negatives]
        indices = [i for i in np.argsort(-violations)[:_MAX_NEW_PLANES] if violations[i] > _MIN_VIOLATION]
        return tree, scores, [(negatives[i], results[i][1]) for i in indices]

    def _add_negatives(self, violators: Sequence[tuple[Sample, LatentVariables]]) -> Work[None]:
        """Add the plane of each negative and its latent variables to the working set."""
        negatives = [self._assign_latent(sample, sample.windows[0], latent) for sample, latent in violators]
        yield from self._svm.add([self._create_plane(negative, -1) for negative in negatives])

    def _compute_objective(self, tree: AndOrTree, negative_scores: Array) -> float:
        """Equation 17: ½|ω|² plus D times the weighted hinge losses."""
        positive_scores = [tree.compute_score(p.feature_vector, p.latent.leaves) for p in self.positives]
        hinge_losses = np.maximum(1 - np.concatenate([positive_scores, -negative_scores]), 0)
        sample_weights = [positive.sample.weight for positive in self.positives]
        sample_weights += [sample.weight for sample in self.negatives]
        return self._svm.compute_squared_norm() / 2 + self.parameters.penalty * hinge_losses @ sample_weights

    def _assign_longest_contours(self, sample: Sample) -> LatentSample:
        window = sample.windows[0]
        return self._assign_latent(sample, window, select_longest_contours(self.structure, window))

    def _assign_latent(self, sample: Sample, window: WindowFeatures, latent: LatentVariables) -> LatentSample:
        return LatentSample(sample, window, latent, compute_feature_vector(self.structure, window, latent))

    def _create_plane(self, latent_sample: LatentSample, sign: int) -> CuttingPlane:
        """Return the plane of a sample with label `sign`, and record the source of a negative one."""
        sample = latent_sample.sample
        plane = CuttingPlane(
            latent_sample.feature_vector,
            sign,
            sample_key=sample,
            penalty=self.parameters.penalty * sample.weight,
            fold=sample.fold,
            leaves=latent_sample.latent.leaves,
        )
        if sign < 0:
            self._negatives_by_plane[plane] = latent_sample
        return plane

    def _create_deformation_constraints(self) -> list[CuttingPlane]:
        """Return hard constraints that keep each leaf's quadratic deformation weights positive."""
        structure = self.structure
        node_count = len(structure.anchors)
        planes = []
        for node, leaf in np.argwhere(structure.leaf_mask).tolist():
            for term in _QUADRATIC_DEFORMATION_TERMS:
                unit_vector = np.zeros(node_count * structure.leaf_size + structure.root_size, np.float32)
                unit_vector[node * structure.leaf_size + DEFORMATION_OFFSET + term] = 1
                planes.append(
                    CuttingPlane(
                        unit_vector,
                        sign=1,
                        sample_key=(node, leaf, term),
                        penalty=np.inf,
                        leaves=np.full(node_count, leaf),
                        loss=_MIN_QUADRATIC_DEFORMATION_WEIGHT,
                    )
                )
        return planes


def _infer_negatives(tree: AndOrTree, samples: Sequence[Sample]) -> Work[list[tuple[float, LatentVariables]]]:
    """Return the score and latent variables (equation 7) of each sample's only window."""

    def infer_batch(start: int) -> list[tuple[float, LatentVariables]]:
        return [tree.infer(sample.windows[0]) for sample in samples[start : start + _WINDOWS_PER_TASK]]

    batches = yield from map_in_parallel(infer_batch, range(0, len(samples), _WINDOWS_PER_TASK))
    return [result for batch in batches for result in batch]


def run_dynamic_cccp(
    structure: TreeStructure,
    positives: Sequence[Sample],
    negatives: Sequence[Sample],
    parameters: Parameters,
    mine_negatives: NegativeMiner | None = None,
    mining_round_count: int = 0,
) -> Work[DynamicCCCPSolver]:
    """Algorithm 1: repeat steps 1 to 3 until the objective converges.

    The first rounds add mined negatives, so objectives are comparable only after them. Neither inference
    nor the cutting-plane method is exact, so a later round may raise the objective. That round is reverted,
    and training stops.

    Parameters
    ----------
    structure : TreeStructure
        The initial layout of the or-nodes.
    positives, negatives : sequence of Sample
        The initial training samples.
    parameters : Parameters
        Supplies `max_rounds`, `penalty`, `max_leaves` and `epsilon`; an `epsilon` of 0 skips step 2.
    mine_negatives : NegativeMiner, optional
        The source of hard negatives.
    mining_round_count : int
        The number of rounds that call `mine_negatives`.

    Returns
    -------
    DynamicCCCPSolver
        The final state, from which trees are built.
    """
    solver = DynamicCCCPSolver(structure, positives, parameters)
    yield from solver.initialise(negatives)
    stop_reason = f"max_rounds={parameters.max_rounds} reached"
    for round_index in range(parameters.max_rounds):
        previous = copy(solver)
        yield from solver.estimate_latent_variables()
        if mine_negatives and round_index < mining_round_count:
            solver.negatives += yield from mine_negatives(solver.build_tree())
        if parameters.epsilon:
            yield from solver.update_structure(parameters.epsilon)
        yield from solver.estimate_weights()
        logger.info("dCCCP round %d: %s", round_index + 1, _format_state(solver))

        is_comparable = round_index >= max(mining_round_count, 1)
        if is_comparable and solver.objective > previous.objective:
            solver, stop_reason = previous, "the objective increased, so the last round was reverted"
            break
        yield Progress("", (round_index + 1) / parameters.max_rounds, float(solver.objective))
        if is_comparable and solver.objective > (1 - _MIN_RELATIVE_IMPROVEMENT) * previous.objective:
            stop_reason = f"the objective decreased by less than {_MIN_RELATIVE_IMPROVEMENT:.0%}"
            break
    logger.info("dCCCP stopped (%s): %s", stop_reason, _format_state(solver))
    return solver


def _format_state(solver: DynamicCCCPSolver) -> str:
    leaf_counts = solver.structure.leaf_mask.sum(axis=1).tolist()
    return f"objective {solver.objective:.4g}, leaves per or-node {leaf_counts}"
