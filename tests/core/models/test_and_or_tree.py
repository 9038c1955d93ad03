"""Latent inference against a brute-force reference."""

from dataclasses import replace
from itertools import groupby, pairwise, product

import numpy as np
import pytest

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.features.contours.descriptor import DESCRIPTOR_SIZE, SAMPLE_COUNT
from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.features.grid import Grid
from shapefinder.core.geometry.polygons import compute_arc_lengths, compute_signed_area
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.and_or_tree.latent_inference import (
    MIN_FRAGMENT_LENGTH,
    LatentVariables,
    compute_feature_vector,
    infer_latent,
    select_longest_contours,
)
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.and_or_tree.window_features import (
    WindowFeatures,
    clip_fragments_to_cells,
    clip_fragments_to_window,
)


def make_random_case(seed, dense_cells, max_displacement=2):
    """Return a tree of two or-nodes with random weights, and a window with four random-walk fragments."""
    rng = np.random.default_rng(seed)
    parameters = Parameters(block_rows=1, block_columns=2, max_leaves=3, dense_cells=dense_cells)
    structure = replace(
        TreeStructure.from_grid(Grid(4, 8, 0.1), parameters),
        leaf_mask=np.array([[1, 0, 1], [1, 1, 1]], bool),
        max_displacement=max_displacement,
    )
    walks = [rng.uniform([1, 1], [7, 11]) + np.cumsum(rng.normal(0, 0.4, (14, 2)), axis=0) for _ in range(4)]
    points = np.column_stack([np.concatenate(walks), rng.random(56)]).astype(np.float32)
    cells = 0.1 * rng.random((8, 12, structure.channel_count), np.float32)
    root_features = rng.random(structure.root_size - DESCRIPTOR_SIZE, np.float32)
    window = WindowFeatures(cells, Fragments(points, np.arange(5) * 14), root_features)
    leaf_weights = rng.standard_normal((2, 3, structure.leaf_size), np.float32)
    root_weights = rng.standard_normal(structure.root_size, np.float32)
    return AndOrTree(structure, leaf_weights, root_weights), window


def iterate_block_spans(structure, window, corner):
    """Yield the span of each fragment's longest run inside the block at `corner`."""
    points, centre = window.fragments.points[:, :2], np.array(window.cells.shape[:2]) / 2
    inside = ((points >= corner) & (points < np.add(corner, structure.block_shape))).all(axis=1)
    for start, end in pairwise(window.fragments.starts):
        runs = [list(run) for is_inside, run in groupby(range(start, end), inside.__getitem__) if is_inside]
        run = max(runs, key=len, default=[])
        if run and compute_arc_lengths(points[run])[-1] >= MIN_FRAGMENT_LENGTH:
            is_anticlockwise = compute_signed_area(np.vstack([centre, points[run]])) >= 0
            yield (run[0], run[-1]) if is_anticlockwise else (run[-1], run[0])


def iterate_piece_spans(structure, window, corner):
    """Yield the span of every long enough run inside the block at `corner`, in both directions."""
    points = window.fragments.points[:, :2]
    inside = ((points >= corner) & (points < np.add(corner, structure.block_shape))).all(axis=1)
    for start, end in pairwise(window.fragments.starts):
        for run in [
            list(run) for is_inside, run in groupby(range(start, end), inside.__getitem__) if is_inside
        ]:
            if compute_arc_lengths(points[run])[-1] >= structure.min_piece_length:
                yield from [(run[0], run[-1]), (run[-1], run[0])]


def infer_by_brute_force(tree, window, iterate_spans=iterate_block_spans):
    structure, choices = tree.structure, []
    displacements = range(-structure.max_displacement, structure.max_displacement + 1)
    for node, anchor in enumerate(structure.anchors.astype(int)):
        options = []
        for displacement in product(displacements, repeat=2):
            corner = anchor + displacement
            for span in [(0, 0), *iterate_spans(structure, window, corner)]:
                latent = LatentVariables(np.zeros(2, int), np.array([corner] * 2), np.array([span] * 2))
                vector = compute_feature_vector(structure, window, latent)
                leaf_features = vector[node * structure.leaf_size : (node + 1) * structure.leaf_size]
                for leaf in np.flatnonzero(structure.leaf_mask[node]):
                    options.append((tree.leaf_weights[node, leaf] @ leaf_features, leaf, corner, span))
        choices.append(max(options, key=lambda option: option[0])[1:])
    return LatentVariables(*map(np.array, zip(*choices, strict=True)))


@pytest.mark.parametrize("max_displacement", [0, 1, 2])
@pytest.mark.parametrize("dense_cells", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_exhaustive_inference_matches_brute_force(seed, dense_cells, max_displacement):
    tree, window = make_random_case(seed, dense_cells, max_displacement)
    structure, expected = tree.structure, infer_by_brute_force(tree, window)
    score, latent = infer_latent(
        structure, tree.leaf_weights, tree.root_weights, window, beam_width=structure.placement_count
    )
    for name in "leaves", "corners", "spans":
        assert np.array_equal(getattr(latent, name), getattr(expected, name))
    expected_score = tree.compute_score(compute_feature_vector(structure, window, expected), expected.leaves)
    assert score == pytest.approx(expected_score, abs=1e-3)


@pytest.mark.parametrize("max_displacement", [0, 2])
@pytest.mark.parametrize("seed", range(5))
def test_inference_on_pieces_matches_brute_force(seed, max_displacement):
    tree, window = make_random_case(seed, False, max_displacement)
    structure = replace(tree.structure, geometry_weight=2.0, min_piece_length=1.5)
    tree = replace(tree, structure=structure)
    fragments = clip_fragments_to_cells(window.fragments, Pose(0, 0, 1), np.zeros(2), 1, (8, 12))
    window = window.with_fragments(structure, fragments)
    score, latent = tree.infer(window)
    assert len(np.unique(window.pieces.spans, axis=0)) == len(window.pieces.spans)
    expected = infer_by_brute_force(tree, window, iterate_piece_spans)
    for name in "leaves", "corners", "spans":
        assert np.array_equal(getattr(latent, name), getattr(expected, name))
    # A piece that runs backwards has its forward descriptor, with the samples in reverse order.
    vector = compute_feature_vector(structure, window, expected)
    forwards = compute_feature_vector(structure, window, replace(expected, spans=np.sort(expected.spans)))
    for start in structure.leaf_size * np.flatnonzero(expected.spans[:, 0] > expected.spans[:, 1]):
        descriptor = slice(start, start + DESCRIPTOR_SIZE)
        vector[descriptor] = forwards[descriptor].reshape(SAMPLE_COUNT, -1)[::-1].ravel()
    assert score == pytest.approx(tree.compute_score(vector, expected.leaves), abs=1e-3)


def test_the_root_adds_its_score_of_the_selected_fragments():
    tree, window = make_random_case(0, dense_cells=False)
    score, latent = tree.infer(window)
    root_features = compute_feature_vector(tree.structure, window, latent)[-tree.structure.root_size :]
    assert root_features[:DESCRIPTOR_SIZE].sum() == pytest.approx(
        40 * tree.structure.contour_weight, rel=1e-4
    )
    score_without_root, _ = replace(tree, root_weights=np.zeros_like(tree.root_weights)).infer(window)
    assert score == pytest.approx(score_without_root + tree.root_weights @ root_features, abs=1e-3)


def test_initialization_selects_the_longest_contour():
    tree, window = make_random_case(2, dense_cells=False)
    latent = select_longest_contours(tree.structure, window)
    for corner, (first, last) in zip(latent.corners, latent.spans, strict=True):
        lengths = [abs(end - start) for start, end in iterate_block_spans(tree.structure, window, corner)]
        assert abs(last - first) == max(lengths, default=0)
    assert latent.spans.any()


def test_fragments_are_transformed_into_a_window_and_split_at_its_border():
    grid, pose = Grid(4, 6, 0.2, 0.1, 0), Pose(50, 70, 40, 33, True)
    path = np.column_stack([2 + 3 * np.sin(np.linspace(0, 6, 50)), np.linspace(0.1, 5.9, 50)])
    points = np.column_stack([pose.to_image(grid.to_template(path)), np.ones(50)]).astype(np.float32)
    clipped = clip_fragments_to_window(Fragments(points, np.array([0, 50])), grid, pose)
    np.testing.assert_allclose(clipped.points[:, :2], path[abs(path[:, 0] - 2) < 2], atol=1e-3)
    assert len(clipped.starts) - 1 == 3
