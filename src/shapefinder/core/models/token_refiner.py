"""The landmark stages that start from the backbone's tokens."""

from dataclasses import dataclass

from shapefinder.core.models.refiner import LandmarkRefiner
from shapefinder.core.models.token_localizer import TokenLocalizer
from shapefinder.core.runtime.arrays import Array, check_range, check_shape


@dataclass(frozen=True, eq=False)
class TokenRefiner:
    """A second estimate of the landmarks, which is blended with that of the detector's own refiner.

    Attributes
    ----------
    localizer : TokenLocalizer
        Locates the annotated points.
    refiner : LandmarkRefiner
        A cascade that was trained on the localizer's errors.
    blend_weights : (point_count,) ndarray
        This estimate's weight for each point, from 0 to 1, chosen by out-of-fold error.
    """

    localizer: TokenLocalizer
    refiner: LandmarkRefiner
    blend_weights: Array

    def __post_init__(self) -> None:
        check_shape("blend_weights", self.blend_weights, self.refiner.mean_errors.shape)
        check_range("blend_weights", self.blend_weights, 0, 1)
        check_range(
            "the localizer's point count", len(self.localizer.prior_means), 1, len(self.blend_weights)
        )
