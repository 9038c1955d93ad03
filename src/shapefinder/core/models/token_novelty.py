"""The novelty of an object's pretrained features. Part maps alone respond to any salient object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.backbone import TOKEN_SIZE, Backbone
from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.models.part_classifier import TokenLayout, extract_image_tokens
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

_EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class ImageTokens:
    """The tokens of a whole image.

    Attributes
    ----------
    tokens : (rows, columns, TOKEN_SIZE) ndarray
    matrix : (2, 3) ndarray
        From `TokenLayout.place`.
    """

    tokens: Array
    matrix: Array

    @classmethod
    def from_pyramid(cls, backbone: Backbone, layout: TokenLayout, pyramid: Pyramid) -> "ImageTokens":
        """Run the backbone on the image in `pyramid`."""
        matrix, shape = layout.place(pyramid.shape)
        return cls(extract_image_tokens(backbone, pyramid, matrix, shape), matrix)

    def pool_region(self, region: Array) -> Array:
        """Return the (TOKEN_SIZE,) mean token in a polygon of image points."""
        rows, columns, _ = self.tokens.shape
        coverage = compute_coverage((region - self.matrix[:, 2]) / self.matrix[0, 0], (rows, columns))
        weights = coverage + _EPSILON
        return np.tensordot(weights / weights.sum(), self.tokens, 2)


@dataclass(frozen=True, eq=False)
class TokenPrototype:
    """The typical pooled token of one category's examples.

    Attributes
    ----------
    category : str
    means, deviations : (TOKEN_SIZE,) ndarray
        Of all tokens of the training photos. Without standardization, a few channels dominate.
    direction : (TOKEN_SIZE,) ndarray
        The mean direction of the examples' standardized results of `ImageTokens.pool_region`.
    similarity : float
        The mean cosine similarity of an example to the mean direction of the others.
    """

    category: str
    means: Array
    deviations: Array
    direction: Array
    similarity: float

    def __post_init__(self) -> None:
        for name in "means", "deviations", "direction":
            check_shape(name, getattr(self, name), (TOKEN_SIZE,))
            check_range(name, getattr(self, name))
        check_range("deviations", self.deviations, _EPSILON / 2)
        check_range("similarity", self.similarity, _EPSILON, 1)

    @classmethod
    def from_examples(
        cls, category: str, images: Sequence[ImageTokens], regions: Sequence[Sequence[Array]]
    ) -> "TokenPrototype":
        """Estimate the prototype from the polygons of the objects in each image, at least 2 in all."""
        means = np.mean([image.tokens.mean(axis=(0, 1)) for image in images], axis=0)
        deviations = np.mean([image.tokens.std(axis=(0, 1)) for image in images], axis=0) + _EPSILON
        pooled = [
            image.pool_region(region)
            for image, image_regions in zip(images, regions, strict=True)
            for region in image_regions
        ]
        directions = _normalize((np.array(pooled) - means) / deviations)
        total = directions.sum(axis=0)
        similarity = (_normalize(total - directions) * directions).sum(axis=1).mean()
        return cls(category, means, deviations, _normalize(total), float(np.clip(similarity, _EPSILON, 1)))

    def compute_relative_similarity(self, pooled: Array) -> float:
        """Return the cosine similarity of a pooled token to `direction`, as a fraction of `similarity`."""
        return float(_normalize((pooled - self.means) / self.deviations) @ self.direction) / self.similarity


def _normalize(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + _EPSILON)
