"""The And-Or tree of Lin, Wang, Yang and Lai (2012): a root over or-nodes over leaves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapefinder.core.geometry.boxes import Box, compute_bounding_box
from shapefinder.core.models.and_or_tree.latent_inference import (
    LatentVariables,
    compute_root_features,
    infer_latent,
)
from shapefinder.core.models.and_or_tree.piece_inference import LeafBank
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.models.and_or_tree.window_features import WindowFeatures
from shapefinder.core.runtime.arrays import Array, check_range, check_shape


@dataclass(frozen=True, eq=False)
class AndOrTree:
    """A tree's structure with its weights.

    Attributes
    ----------
    structure : TreeStructure
    leaf_weights : (node_count, max_leaves, structure.leaf_size) ndarray of float32
    root_weights : (structure.root_size,) ndarray of float32
    exemplars : tuple of tuple of (n, 2) ndarray
        For each or-node, a typical contour of each leaf, in template coordinates. They are only drawn.
    """

    structure: TreeStructure
    leaf_weights: Array
    root_weights: Array
    exemplars: tuple[tuple[Array, ...], ...] = ()

    def __post_init__(self) -> None:
        leaf_weights_shape = *self.structure.leaf_mask.shape, self.structure.leaf_size
        check_shape("leaf_weights", self.leaf_weights, leaf_weights_shape)
        check_shape("root_weights", self.root_weights, (self.structure.root_size,))
        check_range("leaf_weights", abs(self.leaf_weights).max())
        check_range("root_weights", abs(self.root_weights).max())

    @cached_property
    def leaf_bank(self) -> LeafBank:
        """The leaves' weights as `piece_inference` applies them."""
        return LeafBank.from_weights(self.structure, self.leaf_weights)

    def infer(self, window: WindowFeatures) -> tuple[float, LatentVariables]:
        """Return the window's score, and the latent variables that attain it."""
        structure = self.structure
        if window.pieces is None:
            return infer_latent(structure, self.leaf_weights, self.root_weights, window)
        responses = self.leaf_bank.score_blocks(window.pieces, (structure.grid.rows, structure.grid.columns))
        scores, batch = self.leaf_bank.infer_latent(responses, np.zeros((1, 2), np.int64))
        latent = LatentVariables(batch.leaves[0], batch.corners[0], batch.spans[0])
        return float(scores[0] + self.root_weights @ compute_root_features(structure, window, latent)), latent

    def compute_score(self, feature_vector: Array, leaves: Array) -> float:
        """Return the score for fixed latent variables (equation 7).

        Parameters
        ----------
        feature_vector : ndarray
            As `compute_feature_vector` returns it.
        leaves : (node_count,) ndarray of int
            Each or-node's selected leaf.
        """
        weights = self.leaf_weights[np.arange(len(leaves)), leaves].ravel()
        leaf_features, root_features = feature_vector[: len(weights)], feature_vector[len(weights) :]
        return float(weights @ leaf_features + self.root_weights @ root_features)

    def list_blocks(self) -> list[tuple[Box, list[Array]]]:
        """Return each or-node's block at its anchor, with its `exemplars`, in template coordinates."""
        blocks = []
        for anchor, contours in zip(self.structure.anchors, self.exemplars, strict=True):
            corners = self.structure.grid.to_template(np.array([anchor, anchor + self.structure.block_shape]))
            blocks.append((compute_bounding_box(corners), list(contours)))
        return blocks
