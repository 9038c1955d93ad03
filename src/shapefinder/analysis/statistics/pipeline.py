"""The shape analysis of a dataset, from its points to its tests."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.alignment import AlignedShapes, align_shapes_steps
from shapefinder.analysis.statistics.allometry import fit_allometry_steps, remove_allometry
from shapefinder.analysis.statistics.anova import AnovaRow, compute_anova_steps
from shapefinder.analysis.statistics.arching import simulate_arching_vector
from shapefinder.analysis.statistics.design import ModelSpecification, build_design, specify_model
from shapefinder.analysis.statistics.ordination import (
    compute_canonical_variates,
    compute_principal_components,
)
from shapefinder.analysis.statistics.pairwise import compare_groups_steps
from shapefinder.analysis.statistics.quality import (
    compute_repeatability,
    find_outliers,
    list_confounding_warnings,
)
from shapefinder.analysis.statistics.replicates import (
    PredictionPair,
    build_arching_model,
    group_individuals,
    match_repeats,
    measure_prediction_error_steps,
    measure_repeatability_steps,
)
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.analysis.statistics.variables import get_origin, get_variable_values, resolve_variable_name
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.data.units import convert_scale, get_first_unit
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.parallel import rescale_progress
from shapefinder.core.runtime.progress import Steps
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.formats.naming import assign_specimen_ids

# The fraction of the work that is done after each stage.
_ALIGNED, _ANOVA_DONE, _PAIRWISE_DONE, _ALLOMETRY_DONE, _REPEATS_DONE = 0.3, 0.6, 0.7, 0.9, 0.95


def analyse_shapes_steps(
    dataset: Dataset,
    settings: ShapeSettings = ShapeSettings(),  # noqa: B008 - frozen
    *,
    repeats: Sequence[Dataset] = (),
    arching_series: Sequence[Dataset] = (),
    predictions: Sequence[PredictionPair] | None = None,
) -> Steps[ShapeAnalysis]:
    """Align the specimens, and run the analyses that `settings` asks for. No photo is read.

    Specimens that are unfinished, or lack a variable of the model, are left out before the alignment.

    Parameters
    ----------
    dataset : Dataset
    settings : ShapeSettings, optional
    repeats : sequence of Dataset, optional
        Further digitisations of some of the specimens, from which the repeatability is estimated.
    arching_series : sequence of Dataset, optional
        One fish each, in several postures. They replace the simulated arching, and imply `remove_arching`.
    predictions : sequence of (Specimen, Specimen), optional
        Manual specimens with their out-of-fold detections, from which the prediction error is estimated.

    Returns
    -------
    ShapeAnalysis
    """
    if repeats and settings.individual:
        raise ShapefinderError("repeats and individual both define the repeated digitisations; give only one")
    if arching_series:
        settings = replace(settings, remove_arching=True)
    arching_model = (
        build_arching_model(arching_series, dataset.scheme, settings)
        if arching_series
        else simulate_arching_vector
    )
    identified = assign_specimen_ids(dataset)
    all_specimens = [specimen for _, specimen in identified.specimens()]
    specification = specify_model(settings, all_specimens)
    complete, notes = _exclude_incomplete(identified, specification)
    aligned = yield from rescale_progress(
        align_shapes_steps(complete, settings, arching_model), 0, _ALIGNED, "Aligning"
    )
    notes += _describe_alignment(aligned)
    are_sizes_comparable = _check_sizes(aligned, specification.uses_size or settings.correct_size, notes)

    shapes, sizes = aligned.coordinates, aligned.compute_centroid_sizes()
    rows = list(range(len(shapes)))
    individuals = repeatability = None
    if settings.individual:
        name = resolve_variable_name(settings.individual, all_specimens)
        individuals = group_individuals(name, aligned.specimens, specification.attribute_names)
        repeatability = compute_repeatability(shapes, individuals)
        notes.append(f"Averaged {len(shapes)} digitisations into {len(individuals.levels)} individuals.")
        shapes, sizes = individuals.compute_means(shapes), individuals.compute_means(sizes)
        rows = np.unique(individuals.codes, return_index=True)[1].tolist()
    digitisations = aligned.specimens
    specimens = [digitisations[row] for row in rows]

    design = build_design(specification, specimens, sizes)
    groups, permutation_arguments = design.groups, (settings.permutations, settings.seed)
    notes += design.warnings
    is_manual = np.array([get_origin(specimen) == "manual" for specimen in specimens])
    notes += list_confounding_warnings(is_manual, design.factors)

    anova: tuple[AnovaRow, ...] = ()
    pairwise = allometry = canonical_variates = prediction_error = None
    if specification.terms:
        anova_steps = compute_anova_steps(shapes, design.build_terms(), *permutation_arguments)
        anova = yield from rescale_progress(anova_steps, _ALIGNED, _ANOVA_DONE)
        notes += [
            f"{row.term} is aliased with earlier terms, so it is not tested." for row in anova if not row.df
        ]
    size_anova: tuple[AnovaRow, ...] = ()
    # Sizes in pixels would also differ with the magnification.
    if groups and aligned.matrix.scales and (size_terms := design.build_terms(without_size=True)):
        size_steps = compute_anova_steps(sizes, size_terms, *permutation_arguments)
        with suppress(ShapefinderError):  # The sizes do not vary within groups.
            size_anova = yield from rescale_progress(size_steps, _ANOVA_DONE, _ANOVA_DONE)
    if groups:
        covariates = design.build_terms(without_groups=True)
        pairwise_steps = compare_groups_steps(shapes, groups, covariates, *permutation_arguments)
        pairwise = yield from rescale_progress(pairwise_steps, _ANOVA_DONE, _PAIRWISE_DONE)
    if are_sizes_comparable:
        try:
            allometry_steps = fit_allometry_steps(shapes, np.log(sizes), groups, *permutation_arguments)
            allometry = yield from rescale_progress(allometry_steps, _PAIRWISE_DONE, _ALLOMETRY_DONE)
        except ShapefinderError as error:
            # Allometry is reported where it can be estimated, but only a size correction depends on it.
            if settings.correct_size:
                raise ShapefinderError(f"correct_size needs an allometric slope, but {error}") from None
    if allometry and settings.correct_size:
        shapes = remove_allometry(shapes, np.log(sizes), allometry)
        if allometry.has_unequal_slopes:
            notes.append(
                "The groups' allometric slopes differ, so the common size correction fits none exactly."
            )

    components = compute_principal_components(shapes)
    if groups:
        try:
            canonical_variates = compute_canonical_variates(components.scores, groups)
        except ShapefinderError as error:
            notes.append(f"Canonical variates were not computed: {error}.")
    if repeats:
        replicates, repeat_notes = match_repeats(complete, repeats)
        notes += repeat_notes
        repeat_steps = measure_repeatability_steps(replicates, dataset.scheme, settings, arching_model)
        repeatability = yield from rescale_progress(
            repeat_steps, _ALLOMETRY_DONE, _REPEATS_DONE, "Repeatability"
        )
    if predictions is not None:
        error_steps = measure_prediction_error_steps(predictions, dataset.scheme, settings, arching_model)
        try:
            prediction_error = yield from rescale_progress(error_steps, _REPEATS_DONE, 1, "Prediction error")
        except ShapefinderError as error:
            notes.append(f"The out-of-fold error was not computed: {error}.")

    mean = shapes.mean(axis=0)
    prior = replace(
        aligned.prior,
        template=mean / np.ptp(mean[:, 1]),
        modes=components.axes[: settings.n_modes],
        eigenvalues=components.eigenvalues,
        mirror_order=np.arange(len(mean)),
    )
    indices_by_id = {specimen.id: index for index, specimen in enumerate(all_specimens)}
    return ShapeAnalysis(
        dataset=dataset,
        settings=settings,
        ids=tuple(aligned.matrix.ids[row] for row in rows),
        indices=tuple(indices_by_id[specimen.id] for specimen in specimens),
        mirrored=tuple(aligned.matrix.mirrored[row] for row in rows),
        centroid_sizes=sizes,
        unit=aligned.matrix.unit,
        coordinates=shapes,
        prior=prior,
        scores=components.scores[:, : settings.n_modes],
        design=design,
        anova=anova,
        size_anova=size_anova,
        pairwise=pairwise,
        canonical_variates=canonical_variates,
        allometry=allometry,
        repeatability=repeatability,
        prediction_error=prediction_error,
        outliers=find_outliers(shapes, groups),
        aligned=aligned,
        individuals=individuals,
        arching_series_count=len(arching_series),
        notes=tuple(notes),
    )


def _exclude_incomplete(dataset: Dataset, specification: ModelSpecification) -> tuple[Dataset, list[str]]:
    """Mark as ignored the specimens that cannot be analysed, and return notes that name them."""
    specimens = [specimen for _, specimen in dataset.specimens()]
    exclusions = {"with unfinished landmarks": [specimen.id for specimen in specimens if specimen.unfinished]}
    exclusions["at interpolated positions"] = [specimen.id for specimen in specimens if specimen.interpolated]
    for name in specification.attribute_names:
        rows = zip(specimens, get_variable_values(name, specimens), strict=True)
        exclusions[f"without a value of {name}"] = [specimen.id for specimen, value in rows if not value]
    notes = [
        f"Left out {format_count(len(ids), 'specimen')} {reason}: {format_truncated_list(ids)}."
        for reason, ids in exclusions.items()
        if ids
    ]
    excluded_ids = {specimen_id for ids in exclusions.values() for specimen_id in ids}
    if excluded_ids and len(specimens) - len(excluded_ids) < 2:
        raise ShapefinderError(f"fewer than 2 specimens remain. {' '.join(notes)}")

    def mark_excluded(specimen: Specimen) -> Specimen:
        return replace(specimen, ignored=True) if specimen.id in excluded_ids else specimen

    return dataset.map_specimens(mark_excluded), notes


def _describe_alignment(aligned: AlignedShapes) -> list[str]:
    notes = list(aligned.matrix.notes)
    if aligned.is_imputed.any():
        ids = [aligned.matrix.ids[row] for row in np.flatnonzero(aligned.is_imputed.any(axis=1))]
        point_count = format_count(int(aligned.is_imputed.sum()), "missing point")
        notes.append(f"Estimated {point_count} in {format_truncated_list(ids)}.")
    if aligned.arching_vector is not None:
        notes.append(f"Removed body arching, which was {aligned.arching_fraction:.1%} of the shape variance.")
    return notes


def _check_sizes(aligned: AlignedShapes, is_size_required: bool, notes: list[str]) -> bool:
    """Return whether the centroid sizes can be compared, and raise if they must be but cannot."""
    specimens = aligned.specimens
    if aligned.matrix.scales:
        return True
    if all(specimen.scale is None for specimen in specimens):
        if is_size_required:
            notes.append("No specimen has a scale. Sizes in pixels are comparable only at one magnification.")
        return True
    if is_size_required:
        unit = get_first_unit(specimens)
        ids = [specimen.id for specimen in specimens if convert_scale(specimen, unit) is None]
        raise ShapefinderError(
            f"size is in the model, but {len(ids)} of {len(specimens)} specimens have no scale in "
            f"{unit or 'the unnamed unit of the others'}: {format_truncated_list(ids)}"
        )
    return False
