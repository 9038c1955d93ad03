"""Proposing the next specimen from those annotated so far, without a training step by the user."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from shapefinder.core.data.parameters import MIN_SPECIMEN_COUNT, Parameters, Search
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import AnnotatedImage, Detection, Specimen, drop_missing_points
from shapefinder.core.data.specimen_overlap import is_same_object
from shapefinder.core.features.backbone import Backbone
from shapefinder.core.inference.detection import detect
from shapefinder.core.inference.example_matching import ExampleMatcher
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Steps
from shapefinder.core.training.model_training import train_steps
from shapefinder.io.backbone_weights import fetch_backbone, get_backbone, get_weights_path

# A model of few examples scores new specimens low, and a proposal is reviewed anyway.
_SEARCH = Search(min_score=0.1)


class ExampleProposer:
    """Proposes specimens by matching one example, until `train_model` has produced a model.

    It uses the backbone if the weights are installed, and never downloads them.

    Parameters
    ----------
    examples : sequence of AnnotatedImage
        With at least one specimen.
    scheme : Scheme
    previous : Model, optional
        The `model` of an earlier proposer of the same study. It proposes until `train_model` replaces it.

    Attributes
    ----------
    model : Model or None
    """

    def __init__(
        self, examples: Sequence[AnnotatedImage], scheme: Scheme = Scheme(), previous: Model | None = None
    ) -> None:
        self._examples, self._scheme, self.model = examples, scheme, previous
        self._specimens = [
            (example.source, specimen)
            for example in examples
            for specimen in example.specimens
            if not specimen.ignored
        ]
        if not self._specimens:
            raise ShapefinderError("a proposal needs at least 1 finished specimen; got 0")

    def propose(self, pixels: Array, existing: Sequence[Specimen] = ()) -> Detection | None:
        """Return the most probable specimen in a photo that is none of `existing`, or None.

        Parameters
        ----------
        pixels : (rows, columns) or (rows, columns, 3) ndarray
        existing : sequence of Specimen
            The photo's annotated specimens.
        """
        if model := self.model:
            for detection in detect(model, pixels, _SEARCH):
                if not any(is_same_object(detection, specimen) for specimen in existing):
                    return detection
            if existing:
                return None
        return self._matcher.match(pixels, existing)

    def train_model(self, parameters: Parameters = Parameters()) -> Steps[Model | None]:
        """Train the model that `propose` then uses. Return None if a category has too few specimens."""
        if min(Counter(specimen.category for _, specimen in self._specimens).values()) < MIN_SPECIMEN_COUNT:
            return None
        examples = self._examples
        if not any(example.complete for example in examples):
            # Training needs background. An unmarked specimen in it only lowers the scores.
            examples = [replace(example, complete=True) for example in examples]
        fetch = fetch_backbone if _find_backbone() else None
        self.model = yield from train_steps(examples, self._scheme, parameters, None, fetch)
        return self.model

    @cached_property
    def _matcher(self) -> ExampleMatcher:
        """The matcher of the last example among those with the most landmarks."""

        def count_landmarks(specimen: Specimen) -> int:
            return 0 if specimen.landmarks is None else len(drop_missing_points(specimen.landmarks))

        source, specimen = max(reversed(self._specimens), key=lambda pair: count_landmarks(pair[1]))
        return ExampleMatcher(source.load(), specimen, _find_backbone())


def _find_backbone() -> Backbone | None:
    return get_backbone() if get_weights_path().is_file() else None
