"""What training measured about one category's detector."""

from dataclasses import dataclass

from shapefinder.core.runtime.arrays import check_range


@dataclass(frozen=True)
class TrainingReport:
    """The accuracy to expect on photos like the examples, estimated from out-of-fold predictions.

    Attributes
    ----------
    specimen_count : int
        The number of examples on which detection was tested.
    detected_count : int
        How many of them were detected, at the default minimum score, by the stages trained without them.
    landmark_error : float or None
        The expected mean error, as a fraction of the object's length; None without landmarks or curves.
    lacks_backbone : bool
        Whether a stage would have tried the pretrained backbone, but its weights were unavailable.
    """

    specimen_count: int
    detected_count: int
    landmark_error: float | None = None
    lacks_backbone: bool = False

    def __post_init__(self) -> None:
        check_range("specimen_count", self.specimen_count, 1)
        check_range("detected_count", self.detected_count, 0, self.specimen_count)

    @property
    def recall(self) -> float:
        """The expected fraction of specimens that are detected."""
        return self.detected_count / self.specimen_count
