"""The design of a study: the model's terms, its variables and the groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shapefinder.analysis.statistics.formula import (
    Predictor,
    Term,
    cross_predictors,
    format_term,
    parse_formula,
)
from shapefinder.analysis.statistics.linear_model import DesignTerm, build_design_term
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.analysis.statistics.variables import (
    LOG_SIZE,
    ORIGIN,
    SIZE_VARIABLES,
    Factor,
    Variable,
    cross_factors,
    get_variable_values,
    list_variable_warnings,
    parse_variable,
    resolve_variable_name,
    transform_covariate,
)
from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError

MAX_GROUP_COUNT = 50
"""The number of pairs grows with its square, and a legend cannot tell more groups apart."""


@dataclass(frozen=True)
class ModelSpecification:
    """The `terms` and the `group_names`, spelled as the specimens' attributes are.

    `labels` holds each term as the formula spells it. With `is_grouping_only`, the terms were derived from
    `group_names`, whose values are then categorical even if they are numbers.
    """

    terms: tuple[Term, ...]
    labels: tuple[str, ...]
    group_names: tuple[str, ...]
    is_grouping_only: bool

    @property
    def predictors(self) -> list[Predictor]:
        """The distinct predictors of the terms."""
        return list(dict.fromkeys(predictor for term in self.terms for predictor in term))

    @property
    def attribute_names(self) -> list[str]:
        """The variables that each specimen needs a value of."""
        names = [*(predictor.name for predictor in self.predictors), *self.group_names]
        return [name for name in dict.fromkeys(names) if name not in SIZE_VARIABLES]

    @property
    def uses_size(self) -> bool:
        """Whether a term depends on centroid size."""
        return any(predictor.name in SIZE_VARIABLES for predictor in self.predictors)


@dataclass(frozen=True, eq=False)
class StudyDesign:
    """A model specification with the specimens' values.

    Attributes
    ----------
    specification : ModelSpecification
    variables : Mapping[Predictor, Factor or ndarray]
        The values of each predictor.
    group_factors : tuple of Factor
        The factors whose combinations are the groups.
    groups : Factor or None
    warnings : tuple of str
        Lines about variables that may have been misread.
    """

    specification: ModelSpecification
    variables: Mapping[Predictor, Variable]
    group_factors: tuple[Factor, ...]
    groups: Factor | None
    warnings: tuple[str, ...]

    @property
    def formula(self) -> str:
        """The expanded formula; empty without terms."""
        return " + ".join(self.specification.labels)

    @property
    def factors(self) -> list[Factor]:
        """The distinct factors of the groups and the terms."""
        variables = [*self.group_factors, *self.variables.values()]
        return list(
            {variable.name: variable for variable in variables if isinstance(variable, Factor)}.values()
        )

    def build_terms(self, without_groups: bool = False, without_size: bool = False) -> list[DesignTerm]:
        """Return the design matrix by term, optionally without those with a grouping variable or size."""
        omitted_names = {factor.name for factor in self.group_factors if without_groups}
        omitted_names.update(SIZE_VARIABLES if without_size else ())
        return [
            build_design_term(label, [self.variables[predictor] for predictor in term])
            for label, term in zip(self.specification.labels, self.specification.terms, strict=True)
            if not any(predictor.name in omitted_names for predictor in term)
        ]


def specify_model(settings: ShapeSettings, specimens: Sequence[Specimen]) -> ModelSpecification:
    """Parse `settings.formula`, or derive the terms from `settings.group_by`, and check every name."""
    group_names = tuple(dict.fromkeys(resolve_variable_name(name, specimens) for name in settings.group_by))
    for name in group_names:
        if name in SIZE_VARIABLES:
            raise ShapefinderError(f"group_by has {name!r}, which is continuous")
    has_formula = bool(settings.formula.strip())
    if has_formula:
        terms = parse_formula(settings.formula)
    else:
        terms = [(Predictor(LOG_SIZE),)] if settings.correct_size else []
        terms += cross_predictors([Predictor(name) for name in group_names])
    resolved_terms = tuple(
        tuple(replace(predictor, name=resolve_variable_name(predictor.name, specimens)) for predictor in term)
        for term in terms
    )
    return ModelSpecification(resolved_terms, tuple(map(format_term, terms)), group_names, not has_formula)


def build_design(
    specification: ModelSpecification, specimens: Sequence[Specimen], centroid_sizes: Array
) -> StudyDesign:
    """Read the variables of `specimens`, which have a value for each of `specification.attribute_names`.

    `centroid_sizes` has the shape (specimen_count,).
    """
    variables: dict[Predictor, Variable] = {}
    for predictor in specification.predictors:
        if predictor.name not in SIZE_VARIABLES:
            values = get_variable_values(predictor.name, specimens)
            variables[predictor] = parse_variable(predictor, values, specification.is_grouping_only)
        elif predictor.transform == "factor":
            raise ShapefinderError(f"formula has {predictor.label}, but {predictor.name} is continuous")
        else:
            sizes = np.log(centroid_sizes) if predictor.name == LOG_SIZE else centroid_sizes
            variables[predictor] = transform_covariate(predictor, sizes)

    group_factors = [
        Factor.from_values(name, get_variable_values(name, specimens)) for name in specification.group_names
    ]
    if not group_factors:
        factors = [variable for variable in variables.values() if isinstance(variable, Factor)]
        group_factors = [factor for factor in factors if factor.name != ORIGIN] or factors
    named_variables = [(predictor.name, variable) for predictor, variable in variables.items()]
    warnings = []
    for name, variable in [*named_variables, *((factor.name, factor) for factor in group_factors)]:
        if isinstance(variable, Factor) and len(variable.levels) < 2:
            raise ShapefinderError(
                f"variable {name!r} has only the level {variable.levels[0]!r}; expected 2 or more"
            )
        warnings += list_variable_warnings(name, variable)

    groups = cross_factors(group_factors) if group_factors else None
    if groups and len(groups.levels) > MAX_GROUP_COUNT:
        warnings.append(
            f"{groups.name} makes {len(groups.levels)} groups. Above {MAX_GROUP_COUNT} they are not "
            "plotted or compared in pairs: group by fewer variables."
        )
        group_factors, groups = [], None
    return StudyDesign(specification, variables, tuple(group_factors), groups, tuple(dict.fromkeys(warnings)))
