"""The explanatory variables of a study: specimen attributes as factors and covariates."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.analysis.statistics.formula import Predictor
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list, normalize_name
from shapefinder.io.tables import normalize_column_name
from shapefinder.io.text import parse_number

LOG_SIZE, CENTROID_SIZE = "log_size", "centroid_size"
SIZE_VARIABLES = (LOG_SIZE, CENTROID_SIZE)
"""Variables that the analysis measures. They take precedence over attributes of the same name."""
ORIGIN, CATEGORY = "origin", "category"

_MAX_CODE_COUNT = 10
"""An integer covariate with this many distinct values or fewer may be a factor's codes."""


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical variable.

    Attributes
    ----------
    name : str
    levels : tuple of str
        The distinct values, in natural order.
    codes : ndarray of int, shape (specimen_count,)
        Each specimen's index in `levels`.
    """

    name: str
    levels: tuple[str, ...]
    codes: Array

    @classmethod
    def from_values(cls, name: str, values: Sequence[str]) -> "Factor":
        """Build the factor that has one of `values` for each specimen."""
        levels = tuple(sorted(set(values), key=_get_natural_sort_key))
        codes = {level: code for code, level in enumerate(levels)}
        return cls(name, levels, np.array([codes[value] for value in values], dtype=int))

    @property
    def values(self) -> list[str]:
        """Each specimen's level."""
        return [self.levels[code] for code in self.codes]

    @property
    def counts(self) -> Array:
        """(level_count,) numbers of specimens."""
        return np.bincount(self.codes, minlength=len(self.levels))

    def build_indicators(self) -> Array:
        """Return the (specimen_count, level_count) matrix of zeros and ones."""
        indicators: Array = (self.codes[:, None] == np.arange(len(self.levels))).astype(float)
        return indicators

    def compute_means(self, values: Array) -> Array:
        """Return the (level_count, ...) means of (specimen_count, ...) `values`."""
        sums = np.zeros((len(self.levels), *values.shape[1:]))
        np.add.at(sums, self.codes, values)
        means: Array = (sums.T / self.counts).T
        return means


Variable = Factor | Array
"""A factor, or a covariate's (specimen_count,) values."""


def cross_factors(factors: Sequence[Factor]) -> Factor:
    """Return the factor whose levels are the combinations of levels that occur."""
    combinations, codes = np.unique([factor.codes for factor in factors], axis=1, return_inverse=True)
    levels = tuple(
        ", ".join(factor.levels[code] for factor, code in zip(factors, combination, strict=True))
        for combination in combinations.T
    )
    return Factor(", ".join(factor.name for factor in factors), levels, codes.ravel())


def list_variable_names(specimens: Sequence[Specimen]) -> list[str]:
    """Return the names that a formula or a grouping may use, attributes first."""
    attributes = [name for specimen in specimens for name in specimen.attributes]
    return list(dict.fromkeys([*attributes, CATEGORY, ORIGIN, *SIZE_VARIABLES]))


def resolve_variable_name(name: str, specimens: Sequence[Specimen]) -> str:
    """Return the variable that `name` refers to: `body_mass` also finds the attribute `Body mass`."""
    names = list_variable_names(specimens)
    if name in names:
        return name
    matches = [other for other in names if normalize_column_name(other) == normalize_column_name(name)]
    if len(matches) != 1:
        raise ShapefinderError(
            f"unknown variable {name!r}; expected one of {format_truncated_list(names, 20)}"
        )
    return matches[0]


def get_origin(specimen: Specimen) -> str:
    """Return "manual" or "predicted". A corrected prediction keeps most of the model's points."""
    return "manual" if specimen.review is ReviewStatus.MANUAL else "predicted"


def get_variable_values(name: str, specimens: Sequence[Specimen]) -> list[str]:
    """Return each specimen's value of the attribute or built-in factor `name`; "" where it is missing."""
    if name in (CATEGORY, ORIGIN) and not any(name in specimen.attributes for specimen in specimens):
        return [specimen.category if name == CATEGORY else get_origin(specimen) for specimen in specimens]
    return [specimen.attributes.get(name, "").strip() for specimen in specimens]


def parse_variable(predictor: Predictor, values: Sequence[str], is_categorical: bool = False) -> Variable:
    """Interpret `values` as R does: as a covariate if all are numbers, else as a factor.

    Parameters
    ----------
    predictor : Predictor
        The variable's name and transform.
    values : sequence of str
        One value for each specimen; none is missing.
    is_categorical : bool
        Whether numbers are the codes of a factor, as with the transform `factor`.
    """
    if is_categorical or predictor.transform == "factor":
        return Factor.from_values(predictor.name, values)
    numbers = np.array([_parse_number_or_nan(value) for value in values])
    is_text = np.isnan(numbers)
    if not is_text.any():
        return transform_covariate(predictor, numbers)
    # One mistyped measurement must not turn a covariate into a factor with a level for each specimen.
    if is_text.mean() < 0.5 or predictor.transform == "log":
        raise ShapefinderError(
            f"variable {predictor.name!r} has the non-numeric value {values[is_text.argmax()]!r}: correct "
            f"it, or write factor({predictor.name}) if the variable is categorical"
        )
    return Factor.from_values(predictor.name, values)


def transform_covariate(predictor: Predictor, numbers: Array) -> Array:
    """Apply the predictor's transform to (specimen_count,) `numbers`."""
    if predictor.transform != "log":
        return numbers
    if numbers.min() <= 0:
        raise ShapefinderError(f"{predictor.label} needs positive values, not {numbers.min():g}")
    logarithms: Array = np.log(numbers)
    return logarithms


def list_variable_warnings(name: str, variable: Variable) -> list[str]:
    """Return a line if `variable` looks misread: levels that differ only in case, or codes as a covariate."""
    if isinstance(variable, Factor):
        spellings = defaultdict(list)
        for level in variable.levels:
            spellings[normalize_name(level)].append(level)
        if similar := ["/".join(levels) for levels in spellings.values() if len(levels) > 1]:
            return [
                f"Levels of {name} that differ only in case are distinct: {format_truncated_list(similar)}."
            ]
    elif 2 < len(np.unique(variable)) <= _MAX_CODE_COUNT and (variable == variable.round()).all():
        return [f"{name} is numeric, so it is a covariate. Write factor({name}) if its values are codes."]
    return []


def _parse_number_or_nan(text: str) -> float:
    # float() would read the level "1_2" as 12.
    if "_" in text:
        return math.nan
    try:
        return parse_number(text, 0)
    except ShapefinderError:
        return math.nan


def _get_natural_sort_key(level: str) -> tuple[list[str | int], str]:
    """Sort "site 2" before "site 10"."""
    parts = re.split(r"([0-9]{1,18})", level.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], level
