"""Compiling the numba kernels before they are first needed."""

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.features.crop import AlignedCrop
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.network import Network
from shapefinder.core.features.pyramid import InputImage
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.and_or_tree.latent_inference import (
    compute_feature_vector,
    select_longest_contours,
)
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.and_or_tree.window_features import extract_window_features
from shapefinder.core.models.proposal_filter import ProposalFilter, apply_proposal_filters
from shapefinder.core.models.segmenter import SEGMENTER_INPUT_COUNT, compute_segmenter_inputs
from shapefinder.core.models.windows import SearchRange
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.core.training.solvers.structural_svm import CuttingPlane, StructuralSVM

# The input is a white square of 16 pixels at the centre of a black image of 32.
_OBJECT_SIZE = 24
_POSE = Pose(16, 16, _OBJECT_SIZE)
_GRID = Grid(4, 6, 0.2)


def compile_kernels() -> None:
    """Run every kernel once on a tiny input, so that it is compiled or loaded from the cache."""
    image = np.pad(np.ones((16, 16), np.uint8), 8)
    # The pyramid's kernel is specialized for integer and for floating-point images.
    InputImage.from_array(image.astype(np.float32)).build_pyramid()
    features = FeaturePyramid(InputImage.from_array(image).build_pyramid(), float(_OBJECT_SIZE))
    _compile_proposal_kernels(features)
    _compile_tree_kernels(features)
    _compile_segmenter_kernels(features)


def _compile_proposal_kernels(features: FeaturePyramid) -> None:
    search_range = SearchRange(_OBJECT_SIZE, _OBJECT_SIZE, np.zeros(1))
    apply_proposal_filters([ProposalFilter.zeros(_GRID)], [search_range], features, 1).select_top(1, 1)


def _compile_tree_kernels(features: FeaturePyramid) -> None:
    structure = TreeStructure.from_grid(_GRID, Parameters())
    (window,) = extract_window_features(structure, features, [_POSE], PosePrior.from_poses([_POSE]))
    latent = select_longest_contours(structure, window)
    plane = CuttingPlane(compute_feature_vector(structure, window, latent), 1, 0, 1.0, 0, latent.leaves)
    svm = StructuralSVM(structure.leaf_size)
    run_to_completion(rescale_progress(svm.add([plane]), 0, 1))
    svm.solve()
    AndOrTree(structure, *svm.compute_weights(svm.alpha, structure.leaf_mask.shape[1])).infer(window)


def _compile_segmenter_kernels(features: FeaturePyramid) -> None:
    square = get_box_corners((8.0, 8.0, 24.0, 24.0))
    compute_polygon_overlap(square, square)
    crop = AlignedCrop.from_outline(square, _POSE, _OBJECT_SIZE)
    mask = crop.rasterize(square)
    inputs = compute_segmenter_inputs(crop, crop.extract_planes(features.pyramid), mask)
    network = Network.initialize(SEGMENTER_INPUT_COUNT, 1, np.random.default_rng(0))
    network.compute_gradients(inputs, mask, mask)
