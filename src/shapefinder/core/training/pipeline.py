"""The order in which the stages of one category's detector are trained."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import AnnotatedImage
from shapefinder.core.features.network import Network
from shapefinder.core.inference.candidates import compute_search_ranges, propose_windows
from shapefinder.core.models.detector import CategoryDetector, MixtureComponent
from shapefinder.core.models.proposal_filter import ProposalFilter
from shapefinder.core.models.segmenter import OutlineSegmenter
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.models.training_report import TrainingReport
from shapefinder.core.models.windows import Windows
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import (
    StageSchedule,
    Work,
    map_in_parallel,
    rescale_progress,
    run_in_thread,
)
from shapefinder.core.training import stages
from shapefinder.core.training.backbone_source import BackboneSource
from shapefinder.core.training.data.alignment import Alignment, align_specimens
from shapefinder.core.training.data.augmentation import augment_instances, compute_max_bend, is_slender
from shapefinder.core.training.data.components import (
    assign_components,
    compute_proposal_grid,
    rank_box_placements,
)
from shapefinder.core.training.data.instances import (
    FOLD_COUNT,
    TrainingImage,
    TrainingInstance,
    list_instances,
    with_boundary_network,
    with_instances,
)
from shapefinder.core.training.data.loading import Resolutions, load_training_images
from shapefinder.core.training.data.synthetic_images import (
    draw_blobs,
    draw_strokes,
    generate_backgrounds,
    generate_distractor_images,
)
from shapefinder.core.training.data.training_set import TrainingSet
from shapefinder.core.training.feature_selection import select_part_maps
from shapefinder.core.training.incremental import (
    can_reuse_detector,
    update_detector,
    validate_previous_detector,
)
from shapefinder.core.training.solvers.optimizer import count_fine_tuning_steps
from shapefinder.core.training.trainers.and_or_tree import train_tree
from shapefinder.core.training.trainers.boundary_network import train_boundary_network
from shapefinder.core.training.trainers.calibration import calibrate_scores
from shapefinder.core.training.trainers.cascade import train_coarse_cascade
from shapefinder.core.training.trainers.landmarks import train_landmark_stages
from shapefinder.core.training.trainers.out_of_fold import (
    collect_detected_fits,
    collect_outline_fits,
    count_detected_instances,
    predict_out_of_fold,
    propose_out_of_fold,
)
from shapefinder.core.training.trainers.proposal_filter import train_proposal_filters
from shapefinder.core.training.trainers.quality_regression import train_quality_regressors
from shapefinder.core.training.trainers.segmenter import fit_outline_statistics, train_segmenter_network
from shapefinder.core.training.trainers.shape_description import describe_shape

logger = logging.getLogger(__name__)

# Without proposal filters, at most this many negative and other windows of an image are used for mining.
_MAX_MINING_WINDOWS = 600
# The fractions of a category's progress at which these steps end.
_LOADING_END = 0.07
_VALIDATION_END = 0.1
# The fractions of a stage's progress that its first step takes.
_FILTER_TRAINING_FRACTION = 0.7
_TREE_TRAINING_FRACTION = 0.85


def train_category_detector(
    examples: Sequence[AnnotatedImage],
    category: str,
    scheme: Scheme,
    parameters: Parameters,
    previous: CategoryDetector | None,
    backbone_source: BackboneSource,
) -> Work[CategoryDetector]:
    """Train the detector of one category.

    Parameters
    ----------
    examples : sequence of AnnotatedImage
        Validated against `scheme`.
    category : str
    scheme : Scheme
    parameters : Parameters
    previous : CategoryDetector or None
        An earlier detector with the same `parameters`. If it makes no error on `examples`, only its
        segmenter and refiner are updated.
    backbone_source : BackboneSource

    Returns
    -------
    CategoryDetector
    """
    rng = np.random.default_rng(parameters.seed)
    specimens_by_image = [
        [specimen for specimen in example.specimens if specimen.category == category and not specimen.ignored]
        for example in examples
    ]
    specimens = [specimen for image_specimens in specimens_by_image for specimen in image_specimens]
    alignment = yield from run_in_thread(lambda: align_specimens(specimens, scheme, parameters))
    layout = alignment.point_layout
    reusable = previous if previous and can_reuse_detector(previous, alignment) else None
    resolutions = Resolutions.from_detector(reusable) if reusable else Resolutions.from_alignment(alignment)
    resolutions = replace(resolutions, pb=parameters.pb_resolution)
    logger.info("Category %r: %d specimens, %s, %s", category, len(specimens), layout, resolutions)
    loading = load_training_images(examples, specimens_by_image, alignment, resolutions)
    images = yield from rescale_progress(loading, 0, _LOADING_END, stages.LOADING)

    previous_fits = None
    if reusable:
        validation_images = [with_boundary_network(reusable.boundary_network, image) for image in images]
        validation = validate_previous_detector(reusable, validation_images, parameters)
        previous_fits = yield from rescale_progress(
            validation, _LOADING_END, _VALIDATION_END, stages.VALIDATION
        )
    if parameters.augment:
        images += yield from generate_backgrounds(images, draw_blobs, rng)
    if parameters.augment and layout.outline_point_count and not previous_fits:
        # Any high-contrast object segments confidently, so an outline model needs objects of other shapes.
        images += yield from generate_distractor_images(
            images, layout.compute_region(alignment.template), rng
        )
    if reusable and previous_fits:
        logger.info("Reusing the previous detector of %r: it makes no error on the examples", category)
        training = update_detector(reusable, previous_fits, images, alignment, parameters, rng)
    else:
        logger.info("Training a new detector for %r", category)
        training = _train_from_scratch(
            category, images, alignment, resolutions, parameters, previous, backbone_source, rng
        )
    return (yield from rescale_progress(training, _VALIDATION_END, 1))


def _train_from_scratch(
    category: str,
    images: Sequence[TrainingImage],
    alignment: Alignment,
    resolutions: Resolutions,
    parameters: Parameters,
    previous: CategoryDetector | None,
    backbone_source: BackboneSource,
    rng: np.random.Generator,
) -> Work[CategoryDetector]:
    """Train all stages. Only the two networks are initialized from those of `previous`."""
    layout, template = alignment.point_layout, alignment.template
    has_outlines = bool(layout.outline_point_count)
    network = previous.boundary_network if previous and has_outlines else None
    previous_segmenter = previous.segmenter if previous and has_outlines else None
    step_count = parameters.pixel_steps
    if network or previous_segmenter:
        step_count = count_fine_tuning_steps(step_count)
        logger.info("Fine-tuning the previous networks for %d steps", step_count)
    trains_segmenter = has_outlines and parameters.trace
    trains_boundaries = has_outlines and parameters.learn_boundaries
    if trains_boundaries and previous_segmenter and not network:
        logger.info("Skipping the boundary network: it failed validation in the previous training")
        trains_boundaries = False
    run_stage = StageSchedule(
        {
            stages.BOUNDARY_NETWORK: 0.012 * step_count * trains_boundaries,
            stages.PART_CLASSIFIER: 1 + 4 * (parameters.backbone == "on"),
            stages.AUGMENTATION: 1,
            stages.PROPOSAL_FILTERS: 2,
            stages.TREES: 6,
            stages.OUT_OF_FOLD: 1.5,
            stages.SEGMENTER: 0.016 * step_count * trains_segmenter,
            stages.CALIBRATION: 0.7,
            stages.REFINER: 3 * bool(layout.annotated_point_count),
        }
    )

    if trains_boundaries:
        network, images = yield from run_stage(
            stages.BOUNDARY_NETWORK, _train_boundaries(images, alignment, network, step_count, rng)
        )
    shape, original_set = yield from _prepare_originals(images, alignment, parameters, rng)
    # Its own generator, so that a detector that ends up without the backbone is the same as with "off".
    selection = select_part_maps(
        original_set, parameters.backbone, backbone_source, np.random.default_rng(parameters.seed)
    )
    part_classifier, images = yield from run_stage(stages.PART_CLASSIFIER, selection)
    training_set = yield from run_stage(
        stages.AUGMENTATION, _build_training_set(images, shape, parameters, rng)
    )
    originals = list_instances(training_set.images)
    filters, proposals = yield from run_stage(
        stages.PROPOSAL_FILTERS, _train_proposal_stage(training_set, parameters, rng)
    )
    (*fold_components, components), cascade_fits = yield from run_stage(
        stages.TREES, _train_components(training_set, filters, proposals, parameters, rng)
    )

    if parameters.searches_exhaustively:
        proposals = yield from propose_out_of_fold(shape, fold_components, training_set, parameters)
    searches, perturbed = yield from run_stage(
        stages.OUT_OF_FOLD, predict_out_of_fold(shape, fold_components, training_set, proposals, rng)
    )
    predictions = searches + perturbed
    if parameters.rescore:
        components, predictions = yield from train_quality_regressors(template, components, predictions, rng)
        searches = predictions[: len(searches)]

    segmenter = None
    if trains_segmenter:
        outline_fits = collect_outline_fits(layout, predictions, originals)
        initial_network = previous_segmenter.network if previous_segmenter else network
        segmenter_training = train_segmenter_network(
            outline_fits, resolutions.segmentation, images, initial_network, step_count, rng
        )
        segmenter_network = yield from run_stage(stages.SEGMENTER, segmenter_training)
        segmenter = OutlineSegmenter(
            segmenter_network, resolutions.segmentation, fit_outline_statistics(originals)
        )
    calibration = yield from run_stage(
        stages.CALIBRATION, calibrate_scores(shape, segmenter, searches, parameters.rescore)
    )

    landmark_stages = None
    if layout.annotated_point_count:
        instances = [instance for instance in training_set.instances if instance in cascade_fits]
        # A fit that started near the annotated pose leaks the answer, so fits from a search are preferred.
        detected_fits = yield from run_in_thread(lambda: collect_detected_fits(shape, calibration, searches))
        coarse_fits = {
            instance: detected_fits.get(instance, cascade_fits[instance]) for instance in instances
        }
        landmark_training = train_landmark_stages(
            shape, training_set.images, coarse_fits, parameters.backbone, backbone_source, rng
        )
        landmark_stages = yield from run_stage(stages.REFINER, landmark_training)
    detected_count = yield from run_in_thread(lambda: count_detected_instances(shape, calibration, searches))
    landmark_error = landmark_stages.expected_error if landmark_stages else None
    return CategoryDetector(
        category=category,
        shape=shape,
        reference_length=resolutions.reference_length,
        boundary_network=images[0].features.boundary_network,
        components=components,
        calibration=calibration,
        refiner=landmark_stages.refiner if landmark_stages else None,
        segmenter=segmenter,
        part_classifier=part_classifier,
        token_refiner=landmark_stages.token_refiner if landmark_stages else None,
        error_model=landmark_stages.error_model if landmark_stages else None,
        report=TrainingReport(len(originals), detected_count, landmark_error, backbone_source.is_missing),
    )


def _train_boundaries(
    images: Sequence[TrainingImage],
    alignment: Alignment,
    initial_network: Network | None,
    step_count: int,
    rng: np.random.Generator,
) -> Work[tuple[Network, list[TrainingImage]]]:
    """Return a boundary network, and `images` with its maps if it passed validation.

    A rejected network is still returned, since it initializes the segmenter.
    """
    slender = is_slender(alignment.point_layout.compute_region(alignment.template))
    network, is_accepted = yield from train_boundary_network(
        images, initial_network, step_count, slender, rng
    )
    if is_accepted:
        logger.info("Accepted the boundary network")
    else:
        logger.info("Rejected the boundary network on held-out images; using the generic boundary map")
    return network, [with_boundary_network(network if is_accepted else None, image) for image in images]


def _prepare_originals(
    images: Sequence[TrainingImage], alignment: Alignment, parameters: Parameters, rng: np.random.Generator
) -> Work[tuple[ShapeDescription, TrainingSet]]:
    """Add synthetic strokes, resolve the poses of boxes, and describe the shape."""
    region = alignment.point_layout.compute_region(alignment.template)
    # A boundary network already ignores handwriting, and a slender object resembles a stroke itself.
    if parameters.augment and not images[0].features.boundary_network and not is_slender(region):
        images = [*images, *(yield from generate_backgrounds(images, draw_strokes, rng))]
    originals = yield from run_in_thread(lambda: rank_box_placements(list_instances(images)))
    shape = yield from run_in_thread(lambda: describe_shape(alignment, originals))
    images = with_instances(images, originals)
    return shape, TrainingSet(images, originals, shape.template, shape.pose_prior, shape.point_layout)


def _build_training_set(
    images: Sequence[TrainingImage], shape: ShapeDescription, parameters: Parameters, rng: np.random.Generator
) -> Work[TrainingSet]:
    """Add warped copies, and assign components."""
    layout, template, pose_prior = shape.point_layout, shape.template, shape.pose_prior
    originals, region = list_instances(images), layout.compute_region(template)
    max_bend, copies = 0.0, []
    if parameters.augment:
        max_bend = compute_max_bend(originals, region)
        copies = yield from augment_instances(originals, template, max_bend, images, rng)
        logger.info("Added %d warped copies, with a maximum bend of %.3g", len(copies), max_bend)
    instances = assign_components(originals + copies, parameters.max_views, bool(max_bend), rng)
    training_set = TrainingSet(with_instances(images, instances), instances, template, pose_prior, layout)
    logger.info(
        "Mixture components: %d; angles searched: %s",
        len(training_set.component_size_ranges),
        "all" if pose_prior.has_uniform_angle else "those near the examples'",
    )
    return training_set


def _train_proposal_stage(
    training_set: TrainingSet, parameters: Parameters, rng: np.random.Generator
) -> Work[tuple[list[ProposalFilter], list[Windows]]]:
    """Return each component's proposal filter, and the windows proposed in each training image."""
    search_ranges = compute_search_ranges(
        training_set.component_size_ranges, training_set.pose_prior, Search()
    )
    if parameters.shortlist:
        training = train_proposal_filters(training_set, search_ranges, parameters, rng)
        filters = yield from rescale_progress(training, 0, _FILTER_TRAINING_FRACTION)
    else:
        filters = [
            ProposalFilter.zeros(
                compute_proposal_grid(training_set.get_component_instances(index)),
                bool(training_set.images[0].features.part_maps),
            )
            for index in range(len(search_ranges))
        ]
    if parameters.searches_exhaustively:
        # The trees mine their own negatives, and `propose_out_of_fold` supplies the windows of later stages.
        return filters, []

    def propose_mining_windows(job: tuple[TrainingImage, np.random.Generator]) -> Windows:
        image, image_rng = job
        windows = propose_windows(filters, search_ranges, image.features, parameters)
        if parameters.shortlist:
            return windows
        is_negative = training_set.is_negative(image, windows)
        samples = [
            image_rng.permutation(np.flatnonzero(mask))[:_MAX_MINING_WINDOWS]
            for mask in (is_negative, ~is_negative)
        ]
        return windows[np.concatenate(samples)]

    jobs = list(zip(training_set.images, rng.spawn(len(training_set.images)), strict=True))
    proposing = map_in_parallel(propose_mining_windows, jobs, report_progress=True)
    return filters, (yield from rescale_progress(proposing, _FILTER_TRAINING_FRACTION, 1))


def _train_components(
    training_set: TrainingSet,
    filters: Sequence[ProposalFilter],
    proposals: Sequence[Windows],
    parameters: Parameters,
    rng: np.random.Generator,
) -> Work[tuple[list[tuple[MixtureComponent, ...]], dict[TrainingInstance, Array]]]:
    """Train each component's tree and coarse cascade.

    Returns
    -------
    mixtures : list of tuple of MixtureComponent
        The components trained without each fold, and last those trained on all folds.
    cascade_fits : dict
        An out-of-fold (point_count, 2) fit for each instance that has known points.
    """
    variants_by_component, fraction = [], 1 / len(filters)
    cascade_fits: dict[TrainingInstance, Array] = {}
    for index, size_range in enumerate(training_set.component_size_ranges):
        start, middle, end = fraction * (index + np.array([0, _TREE_TRAINING_FRACTION, 1]))
        tree_training = train_tree(training_set, index, proposals, parameters, rng)
        solver = yield from rescale_progress(tree_training, start, middle)
        trees = yield from map_in_parallel(solver.build_tree, range(FOLD_COUNT))
        trees.append(replace(solver.build_tree(), exemplars=solver.select_exemplars()))
        leaf_counts = trees[-1].structure.leaf_mask.sum(axis=1).tolist()
        logger.info(
            "Component %d: %.0f to %.0f pixels, leaves per or-node %s", index, *size_range, leaf_counts
        )

        instances = [
            instance for instance in training_set.get_component_instances(index) if instance.known_mask.any()
        ]
        mean_shape = training_set.component_shapes[index]
        cascade_training = train_coarse_cascade(instances, training_set.template, mean_shape, rng)
        cascade = yield from rescale_progress(cascade_training, middle, end)
        variants_by_component.append(
            [
                MixtureComponent(mean_shape, size_range, filters[index], tree, cascade_stages)
                for tree, cascade_stages in zip(trees, cascade.stages, strict=True)
            ]
        )
        cascade_fits.update(zip(instances, cascade.out_of_fold_fits[:, 0], strict=True))
    return list(zip(*variants_by_component, strict=True)), cascade_fits
