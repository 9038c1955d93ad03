"""Statistics of the training photos, with which a new photo is compared."""

from dataclasses import dataclass

import numpy as np

from shapefinder.core.features.appearance import APPEARANCE_FEATURE_COUNT
from shapefinder.core.models.token_novelty import TokenPrototype
from shapefinder.core.runtime.arrays import Array, check_range, check_shape

# The photos hold one specimen each if this fraction of them do.
_MIN_SINGLE_SPECIMEN_FRACTION = 0.95
# Added in quadrature to each appearance feature's deviation: one day's photos understate the variation.
_MIN_APPEARANCE_STD = 0.15


@dataclass(frozen=True, eq=False)
class PhotoStatistics:
    """Statistics of the training photos.

    Attributes
    ----------
    specimen_counts : (photo_count,) ndarray of int
        For each completely annotated photo; it may be empty.
    diagonals : (sample_count,) ndarray
        The diagonals of a sample of the photos with specimens, in pixels.
    max_shadow_ratio : float
        The greatest `IntensityLevels.shadow_ratio` in that sample.
    appearance_means, appearance_deviations : (APPEARANCE_FEATURE_COUNT,) ndarray
        The mean and standard deviation of `compute_appearance` over that sample's specimens.
    token_prototypes : tuple of TokenPrototype
        For the categories whose detector has a part classifier.
    """

    specimen_counts: Array
    diagonals: Array
    max_shadow_ratio: float
    appearance_means: Array
    appearance_deviations: Array
    token_prototypes: tuple[TokenPrototype, ...] = ()

    def __post_init__(self) -> None:
        check_shape("specimen_counts", self.specimen_counts, (None,))
        check_range("specimen_counts", self.specimen_counts, 0)
        check_shape("diagonals", self.diagonals, (None,))
        check_range("len(diagonals)", len(self.diagonals), 1)
        check_range("diagonals", self.diagonals, 1)
        check_range("max_shadow_ratio", self.max_shadow_ratio, 0, 1)
        for name in "appearance_means", "appearance_deviations":
            check_shape(name, getattr(self, name), (APPEARANCE_FEATURE_COUNT,))
            check_range(name, getattr(self, name))

    @property
    def has_empty_photos(self) -> bool:
        """Whether any training photo has no specimen."""
        return bool((self.specimen_counts == 0).any())

    @property
    def has_one_specimen_per_photo(self) -> bool:
        """Whether no training photo is empty, and nearly all have exactly one specimen."""
        if self.has_empty_photos or not len(self.specimen_counts):
            return False
        return bool((self.specimen_counts == 1).mean() >= _MIN_SINGLE_SPECIMEN_FRACTION)

    @property
    def median_specimen_count(self) -> int:
        """The median number of specimens in a photo, rounded down, and at least 1."""
        return max(int(np.median(self.specimen_counts)), 1) if len(self.specimen_counts) else 1

    def compute_novelty(self, appearance: Array) -> float:
        """Return the Mahalanobis distance of a result of `compute_appearance` from the examples' mean."""
        deviations = np.hypot(self.appearance_deviations, _MIN_APPEARANCE_STD)
        return float(np.linalg.norm((appearance - self.appearance_means) / deviations))
