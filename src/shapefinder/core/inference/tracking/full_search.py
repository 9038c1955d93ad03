"""The search of a whole frame for animals that have no track."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import Detection
from shapefinder.core.inference.model_variants import remove_angle_prior, remove_token_refiners, rescale_model
from shapefinder.core.inference.photo_search import search_photo
from shapefinder.core.inference.scores import MIN_CONFIDENT_SCORE
from shapefinder.core.inference.tiling import detect_tiled
from shapefinder.core.inference.tracking.confirmation import WEAK_SCORE_FRACTION
from shapefinder.core.inference.tracking.local_search import can_rotate
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.progress import run_to_completion


@dataclass(frozen=True, eq=False)
class FullSearch:
    """A model as it is applied to one clip.

    Attributes
    ----------
    trained_model : Model
    search : Search
    zoom : float
        The animals' size relative to the examples'.
    """

    trained_model: Model
    search: Search
    zoom: float = 1.0

    @cached_property
    def model(self) -> Model:
        """The variant that tracks.

        Animals turn, however the few examples faced, so it favours no angle. Its landmarks come from the
        cascade alone, since a pass of the backbone for each animal would take most of the time.
        """
        model = remove_token_refiners(self.trained_model)
        if all(map(can_rotate, model.detectors)):
            model = remove_angle_prior(model)
        return model if self.zoom == 1 else rescale_model(model, self.zoom)

    def detect(self, pixels: Array) -> list[Detection]:
        """Return the detections of a frame, down to the score that a moving animal needs."""
        search = replace(self.search, min_score=WEAK_SCORE_FRACTION * self.search.min_score)
        return run_to_completion(detect_tiled(self.model, pixels, search, threads=1))

    def estimate_zoom(self, pixels: Array) -> float:
        """Return the zoom of the animals that a widened search finds, or `zoom` if they need no other."""
        search = replace(self.search, min_score=MIN_CONFIDENT_SCORE, specimen_count=0)
        if not (detections := run_to_completion(search_photo(self.model, pixels, search, threads=1))):
            return self.zoom
        size, (low, high) = (
            np.median([detection.pose.size for detection in detections]),
            self.model.size_range,
        )
        is_in_range = low * search.smallest <= size <= high * search.largest
        return self.zoom if is_in_range else self.zoom * float(size / np.sqrt(low * high))
