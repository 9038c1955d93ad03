"""Model formulas in Wilkinson notation. They are parsed but never evaluated, so they cannot run code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from shapefinder.core.runtime.errors import ShapefinderError

Transform = Literal["", "log", "factor"]

_RESPONSE = re.compile(r"^[^~`]*~")
_CALL = re.compile(r"(?P<function>log|factor|C)\((?:(?P<name>[\w.]+)|`(?P<quoted_name>[^`]+)`)\)")
# The parser's time grows exponentially with the exponent and with the number of crossed variables.
_LARGE_EXPONENT = re.compile(r"(\*\*|\^)(?!\s*[1-4](?![\w.]))")
_MAX_CROSSING_COUNT = 10


@dataclass(frozen=True)
class Predictor:
    """A variable of a formula, with the `transform` that is applied to it."""

    name: str
    transform: Transform = ""

    @property
    def label(self) -> str:
        """The predictor as tables show it."""
        return f"{self.transform}({self.name})" if self.transform else self.name


Term = tuple[Predictor, ...]
"""A main effect, or an interaction of several predictors."""


def parse_formula(formula: str) -> list[Term]:
    """Expand a formula into its terms, in R's order: main effects, then interactions by degree.

    Parameters
    ----------
    formula : str
        Variables combined with `+`, `-`, `:`, `*`, `/`, `^` and parentheses. The only functions are
        `log(variable)` and `factor(variable)`. Backticks quote a name. A response before `~` is ignored.

    Returns
    -------
    list of Term
        The terms, without the intercept.
    """
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    expression = _RESPONSE.sub("", formula)
    crossing_count = expression.count("*") + expression.count("^")
    if _LARGE_EXPONENT.search(expression) or crossing_count > _MAX_CROSSING_COUNT:
        raise ShapefinderError(
            f"formula {formula!r}: expected exponents from 1 to 4 and at most {_MAX_CROSSING_COUNT} crossings"
        )
    try:
        parsed: Any = Formula(expression, _parser=DefaultFormulaParser(feature_flags=set()))
    except (FormulaicError, SyntaxError, ValueError, TypeError, StopIteration, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise ShapefinderError(f"formula {formula!r} is not valid: {cause}") from None
    terms = [term for term in parsed if str(term) != "1"]
    if len(terms) == len(parsed):
        raise ShapefinderError(f"formula {formula!r} removes the intercept, which is the mean shape")
    if not terms:
        raise ShapefinderError(f"formula {formula!r} has no variable")
    return [tuple(_parse_predictor(factor, formula) for factor in term.factors) for term in terms]


def cross_predictors(predictors: Sequence[Predictor]) -> list[Term]:
    """Return the terms of `a * b * ...`."""
    return [term for degree in range(1, len(predictors) + 1) for term in combinations(predictors, degree)]


def format_term(term: Term) -> str:
    """Return the term's label, such as `population:sex`."""
    return ":".join(predictor.label for predictor in term)


def _parse_predictor(factor: Any, formula: str) -> Predictor:
    if factor.eval_method.value == "lookup":
        return Predictor(factor.expr)
    if call := _CALL.fullmatch(factor.expr):
        return Predictor(
            call["name"] or call["quoted_name"], "log" if call["function"] == "log" else "factor"
        )
    raise ShapefinderError(
        f"formula {formula!r}: {factor.expr!r} is not a variable, log(variable) or factor(variable)"
    )
