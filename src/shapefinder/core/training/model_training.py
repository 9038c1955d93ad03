"""Training a model from annotated images."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from threadpoolctl import threadpool_limits

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import AnnotatedImage
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.core.training import stages
from shapefinder.core.training.backbone_source import BackboneFetcher, BackboneSource
from shapefinder.core.training.data.validation import validate_examples
from shapefinder.core.training.pipeline import train_category_detector
from shapefinder.core.training.trainers.photo_statistics import fit_token_prototypes, measure_photos

logger = logging.getLogger(__name__)


def train_steps(
    examples: Sequence[AnnotatedImage],
    scheme: Scheme = Scheme(),
    parameters: Parameters = Parameters(),
    previous: Model | None = None,
    fetch_backbone: BackboneFetcher | None = None,
) -> Steps[Model]:
    """Train a model with one detector for each category of the examples.

    Parameters
    ----------
    examples : sequence of AnnotatedImage
    scheme : Scheme
        The landmarks and curves of the examples. If it is empty, the landmarks are numbered.
    parameters : Parameters
    previous : Model, optional
        An earlier model. If it has the same `parameters`, its stages that are still valid are reused,
        which takes less time.
    fetch_backbone : callable, optional
        Called when a stage first needs the backbone. Without it, no stage uses the backbone.

    Yields
    ------
    Progress
        Several times a second.

    Returns
    -------
    Model
    """
    scheme = validate_examples(examples, scheme)
    specimens = (specimen for example in examples for specimen in example.specimens if not specimen.ignored)
    categories = list(dict.fromkeys(specimen.category for specimen in specimens))
    previous_detectors = _get_previous_detectors(previous, parameters)
    backbone_source = BackboneSource(fetch_backbone)
    detectors, fraction = [], 1 / len(categories)
    # The work is already parallel. With one BLAS thread, sums also do not depend on the number of cores.
    with threadpool_limits(1):
        for index, category in enumerate(categories):
            training = train_category_detector(
                examples, category, scheme, parameters, previous_detectors.get(category), backbone_source
            )
            start, end = index * fraction, (index + 1) * fraction
            detectors.append((yield from rescale_progress(training, start, end, stages.ALIGNMENT)))
        photo_statistics = yield from rescale_progress(measure_photos(examples), 1, 1, stages.CALIBRATION)
        if backbone_source.backbone:
            fitting = fit_token_prototypes(examples, detectors, backbone_source.backbone)
            prototypes = yield from rescale_progress(fitting, 1, 1, stages.CALIBRATION)
            photo_statistics = replace(photo_statistics, token_prototypes=prototypes)
    layouts = [detector.shape.point_layout for detector in detectors]
    if not any(layout.annotated_point_count for layout in layouts):
        scheme = Scheme.numbered(max(layout.outline_point_count for layout in layouts))
    yield Progress("Done", 1.0)
    model = Model(parameters, scheme, tuple(detectors), photo_statistics=photo_statistics)
    return replace(model, backbone=backbone_source.backbone) if model.needs_backbone else model


def _get_previous_detectors(previous: Model | None, parameters: Parameters) -> dict[str, CategoryDetector]:
    """Return the detectors of `previous` by category, or none if it was trained with other parameters."""
    if previous is None:
        return {}
    if previous.parameters != parameters:
        logger.info("Ignoring the previous model: it was trained with other parameters")
        return {}
    return {detector.category: detector for detector in previous.detectors}
