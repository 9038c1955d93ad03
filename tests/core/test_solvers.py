"""The structural SVM against a general solver, ISODATA, dCCCP and ridge regression."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from shapefinder.core.data.parameters import PRESETS
from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.features.grid import Grid
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.and_or_tree.structure import DEFORMATION_OFFSET, TreeStructure
from shapefinder.core.models.and_or_tree.window_features import (
    BIAS_FEATURE,
    WindowFeatures,
    clip_fragments_to_cells,
)
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.solvers.dynamic_cccp import DynamicCCCPSolver, Sample, run_dynamic_cccp
from shapefinder.core.training.solvers.isodata import cluster_isodata
from shapefinder.core.training.solvers.ridge import fit_ridge
from shapefinder.core.training.solvers.structural_svm import CuttingPlane, StructuralSVM

CLUSTER_CENTRES = 10 * np.eye(20)[:3]

PARAMETERS = replace(
    PRESETS["paper"],
    block_rows=1,
    block_columns=2,
    penalty=0.05,
    epsilon=0.5,
    pooling_weight=0,
    contour_weight=1.0,
)
STRUCTURE = TreeStructure.from_grid(Grid(6, 12, 0.1), PARAMETERS)
CURVE_PARAMETER = np.linspace(-1, 1, 16)
PARABOLA = np.column_stack([1.6 * CURVE_PARAMETER**2 - 0.8, 2 * CURVE_PARAMETER])
SINUSOID = np.column_stack([2 * CURVE_PARAMETER, 1.5 * np.sin(3 * CURVE_PARAMETER)])


def run_work(work, on_progress=None):
    return run_to_completion(rescale_progress(work, 0, 1), on_progress)


def expand_features(plane):
    """Return the full φ of a plane for two or-nodes, each with two leaves of three features."""
    leaf_features = np.zeros((2, 2, 3))
    leaf_features[[0, 1], plane.leaves] = plane.feature_vector[:6].reshape(2, 3)
    return np.r_[leaf_features.ravel(), plane.feature_vector[6:]]


def solve_primal_with_slsqp(planes, sample_count, penalty):
    """Return the reference ω. The optimisation variables are ω, then one slack for each sample."""
    weight_count = len(expand_features(planes[0]))
    constraint_rows = [
        np.r_[plane.sign * expand_features(plane), np.arange(sample_count) == plane.sample_key]
        for plane in planes
    ]
    result = minimize(
        lambda x: x[:weight_count] @ x[:weight_count] / 2 + penalty * x[weight_count:].sum(),
        np.zeros(weight_count + sample_count),
        constraints=LinearConstraint(constraint_rows, lb=1),
        bounds=[(None, None)] * weight_count + [(0, None)] * sample_count,
        method="SLSQP",
        tol=1e-10,
    )
    return result.x[:weight_count]


@pytest.mark.parametrize("seed", range(3))
def test_svm_reaches_the_optimum_of_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    sample_count, penalty = 12, 0.4
    planes = [
        CuttingPlane(
            rng.normal(0.4 * sign, 1, 8).astype(np.float32),
            sign,
            sample_key=index,
            penalty=penalty,
            fold=index % 3,
            leaves=rng.integers(2, size=2),
        )
        for index, sign in enumerate([1, -1] * (sample_count // 2))
        for _ in range(1 if sign > 0 else 3)
    ]
    svm = StructuralSVM(leaf_size=3)
    for batch in planes[:9], planes[9:]:
        run_work(svm.add(batch))
        svm.solve()

    for held_out_fold in None, 1:
        training_planes = [plane for plane in planes if plane.fold != held_out_fold]
        expected_weights = solve_primal_with_slsqp(training_planes, sample_count, penalty)
        leaf_weights, root_weights = svm.compute_weights(svm.solve_dual(held_out_fold), max_leaves=2)
        for plane in planes:
            score = np.r_[leaf_weights[[0, 1], plane.leaves].ravel(), root_weights] @ plane.feature_vector
            assert score == pytest.approx(expected_weights @ expand_features(plane), abs=0.03)


def sample_clusters(centres, cluster_size=30):
    points = np.repeat(centres, cluster_size, axis=0)
    return points + np.random.default_rng(0).normal(size=points.shape)


def test_isodata_splits_separated_clusters():
    labels = cluster_isodata(sample_clusters(CLUSTER_CENTRES), np.zeros(90, int), max_clusters=3)
    assert sorted(np.unique(labels.reshape(3, 30), axis=1).ravel()) == [0, 1, 2]


def test_isodata_respects_max_clusters():
    labels = cluster_isodata(sample_clusters(CLUSTER_CENTRES), np.zeros(90, int), max_clusters=2)
    assert len(set(labels)) == 2


def test_isodata_merges_samples_of_one_distribution():
    labels = cluster_isodata(sample_clusters(CLUSTER_CENTRES[:1], 60), np.arange(60) % 3, max_clusters=3)
    assert len(set(labels)) == 1


@pytest.mark.parametrize(("epsilon", "expected_fraction"), [(0.1, 0), (0.4, 1 / 3), (0.7, 2 / 3)])
def test_isodata_reassigns_at_most_the_fraction_epsilon(epsilon, expected_fraction):
    labels = cluster_isodata(sample_clusters(CLUSTER_CENTRES), np.zeros(90, int), 3, epsilon)
    assert np.mean(labels != 0) == pytest.approx(expected_fraction)


def make_sample(rng, left_contour=None, right_contour=None, shift=(0, 0)):
    """Return a window with random clutter, and each given contour at the centre of its block."""
    polylines = [
        rng.uniform([2, 2], [8, 14]) + np.cumsum(rng.normal(0, 0.25, (10, 2)), axis=0) for _ in range(3)
    ]
    for contour, centre in (left_contour, (5, 5)), (right_contour, (5, 11)):
        if contour is not None:
            polylines.append(
                contour + centre + shift + rng.normal(0, 0.02, contour.shape) + rng.normal(0, 0.1, 2)
            )
    points = np.pad(np.concatenate(polylines), ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
    fragments = Fragments(points, np.cumsum([0, *map(len, polylines)]))
    cells, root_features = np.empty((10, 16, 0), np.float32), np.array([0, BIAS_FEATURE], np.float32)
    fragments = clip_fragments_to_cells(fragments, Pose(0, 0, 1), np.zeros(2), 1, cells.shape[:2])
    return Sample((WindowFeatures(cells, fragments, root_features).with_fragments(STRUCTURE, fragments),))


def make_positives(rng):
    return [make_sample(rng, left, PARABOLA, rng.uniform(-2, 2, 2)) for left in [PARABOLA, SINUSOID] * 15]


def make_negatives(rng):
    return [make_sample(rng, *contours) for contours in [(), (PARABOLA,), (SINUSOID, SINUSOID)] * 20]


def initialise_solver(rng, positives):
    solver = DynamicCCCPSolver(STRUCTURE, positives, PARAMETERS)
    run_work(solver.initialise([make_sample(rng) for _ in range(60)]))
    return solver


def assign_left_leaves(solver, leaves):
    """Assign the positives to `leaves` at the left or-node, and estimate the weights for that structure."""
    for positive, leaf in zip(solver.positives, leaves, strict=True):
        positive.latent.leaves[0] = leaf
    leaf_mask = solver.structure.leaf_mask.copy()
    leaf_mask[0] = np.isin(np.arange(3), leaves)
    solver.structure = replace(solver.structure, leaf_mask=leaf_mask)
    run_work(solver.estimate_weights())


def test_structure_update_splits_a_leaf_with_two_contour_types():
    rng = np.random.default_rng(0)
    solver = initialise_solver(rng, [make_sample(rng, left, PARABOLA) for left in [PARABOLA, SINUSOID] * 12])
    assign_left_leaves(solver, [0] * 24)
    run_work(solver.update_structure(epsilon=0.5))
    leaves = np.array([positive.latent.leaves for positive in solver.positives])
    assert solver.structure.leaf_mask.sum(axis=1).tolist() == [2, 1]
    assert len(set(leaves[::2, 0])) == len(set(leaves[1::2, 0])) == 1
    assert leaves[0, 0] != leaves[1, 0]
    assert [len(exemplars) for exemplars in solver.select_exemplars()] == [2, 1]


def test_structure_update_merges_leaves_with_one_contour_type():
    rng = np.random.default_rng(1)
    solver = initialise_solver(rng, [make_sample(rng, PARABOLA, SINUSOID) for _ in range(24)])
    assign_left_leaves(solver, [0, 1] * 12)
    assert solver.structure.leaf_mask[0].sum() == 2
    run_work(solver.update_structure(epsilon=0.5))
    assert solver.structure.leaf_mask[0].sum() == 1


def test_structure_update_moves_anchors_to_the_mean_block_position():
    rng = np.random.default_rng(2)
    solver = initialise_solver(rng, [make_sample(rng, PARABOLA, SINUSOID) for _ in range(10)])
    for positive in solver.positives:
        positive.latent.corners[1] += [1, -1]
    run_work(solver.update_structure(epsilon=0.5))
    assert (solver.structure.anchors - STRUCTURE.anchors).tolist() == [[0, 0], [1, -1]]


@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_dcccp_decreases_the_objective_and_ranks_new_samples_correctly(epsilon):
    rng = np.random.default_rng(3)
    parameters = replace(PARAMETERS, epsilon=epsilon)
    updates = []
    training = run_dynamic_cccp(STRUCTURE, make_positives(rng), make_negatives(rng), parameters)
    tree = run_work(training, updates.append).build_tree()

    objectives = np.array([progress.objective for progress in updates if progress.objective is not None])
    assert len(objectives) > 1
    assert objectives[-1] < 0.97 * objectives[0]
    assert (np.diff(objectives) <= 0).all()
    quadratic_terms = slice(DEFORMATION_OFFSET + 2, DEFORMATION_OFFSET + 4)
    assert (tree.leaf_weights[tree.structure.leaf_mask][:, quadratic_terms] > 0).all()
    positive_scores, negative_scores = (
        np.array([tree.infer(sample.windows[0])[0] for sample in samples])
        for samples in (make_positives(rng), make_negatives(rng))
    )
    assert np.mean(positive_scores[:, None] > negative_scores) > 0.95


def test_dcccp_logs_each_round_and_the_stop_reason(caplog):
    rng = np.random.default_rng(3)
    parameters = replace(PARAMETERS, max_rounds=1)
    with caplog.at_level(logging.INFO, "shapefinder"):
        solver = run_work(run_dynamic_cccp(STRUCTURE, make_positives(rng), make_negatives(rng), parameters))
    leaf_counts = solver.structure.leaf_mask.sum(axis=1).tolist()
    state = f"objective {solver.objective:.4g}, leaves per or-node {leaf_counts}"
    assert caplog.messages == [f"dCCCP round 1: {state}", f"dCCCP stopped (max_rounds=1 reached): {state}"]


@pytest.mark.parametrize("feature_count", [5, 60], ids=["primal", "dual"])
def test_ridge_fits_a_linear_map_and_excludes_each_fold(feature_count):
    rng = np.random.default_rng(4)
    inputs, folds = rng.random((40, feature_count), np.float32), np.arange(40) % 3
    outputs = inputs[:, :2] * [2, -3] + 1
    weights = fit_ridge(inputs, outputs, folds, fold_count=3, regularization=1e-5)
    np.testing.assert_allclose(inputs @ weights[-1, :-1] + weights[-1, -1], outputs, atol=0.02)

    corrupted_outputs = outputs + 50 * (folds == 1)[:, None]
    corrupted_weights = fit_ridge(inputs, corrupted_outputs, folds, fold_count=3, regularization=1e-5)
    np.testing.assert_allclose(corrupted_weights[1], weights[1], atol=1e-3)
    assert not np.allclose(corrupted_weights[0], weights[0], atol=1)
