"""The training workflow."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from shapefinder.analysis.landmark_outliers import describe_landmark_outliers
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.specimen import AnnotatedImage, ReviewStatus
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.parallel import map_in_parallel, rescale_progress
from shapefinder.core.runtime.progress import Steps
from shapefinder.core.runtime.text import format_count
from shapefinder.core.training.model_training import train_steps
from shapefinder.io.backbone_weights import fetch_backbone
from shapefinder.io.images.fingerprint import compute_fingerprint
from shapefinder.io.images.frames import FileFrame
from shapefinder.workflows.examples import build_examples, check_has_examples

logger = logging.getLogger(__name__)


def run_training(
    dataset: Dataset,
    parameters: Parameters = Parameters(),
    previous: Model | None = None,
    channel: int | None = None,
) -> Steps[Model]:
    """Train a model on a dataset's reviewed specimens. Landmarks that look misplaced are logged as warnings.

    Parameters
    ----------
    dataset : Dataset
    parameters : Parameters
    previous : Model, optional
        An earlier model of the same study. Its parts that still fit the examples are reused.
    channel : int, optional
        The only channel to read from the image files. The model remembers it.
    """
    examples = prepare_examples(dataset, channel)
    model = yield from train_steps(examples, dataset.scheme, parameters, previous, fetch_backbone)
    fingerprints = yield from rescale_progress(compute_example_fingerprints(examples), 1, 1, "Done")
    if previous is not None and previous.parameters == parameters:
        fingerprints += previous.training_fingerprints
    channels = {example.source.channel for example in examples if isinstance(example.source, FileFrame)} - {
        None
    }
    return replace(
        model,
        channel=channels.pop() if len(channels) == 1 else None,
        training_fingerprints=tuple(dict.fromkeys(fingerprints)),
    )


def prepare_examples(dataset: Dataset, channel: int | None = None) -> list[AnnotatedImage]:
    """Check the dataset, log what looks wrong with it, and return `build_examples` of it."""
    dataset.check_landmark_counts()
    check_has_examples(dataset)
    if count := sum(specimen.review is ReviewStatus.UNREVIEWED for _, specimen in dataset.specimens()):
        logger.warning(
            "Left out %s, as neither examples nor background.", format_count(count, "unreviewed prediction")
        )
    for message in describe_landmark_outliers(dataset, reviewed_only=True):
        logger.warning("%s", message)
    return build_examples(dataset, channel)


def compute_example_fingerprints(examples: Sequence[AnnotatedImage]) -> Steps[list[str]]:
    """Return the content fingerprint of each example's image."""
    sources = [example.source for example in examples]
    return rescale_progress(map_in_parallel(compute_fingerprint, sources), 0, 1, "Identifying the images")
