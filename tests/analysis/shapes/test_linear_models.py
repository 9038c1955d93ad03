"""Formulas and permutation tests, against least-squares fits and null simulations."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shapefinder.analysis.statistics.allometry import fit_allometry_steps, remove_allometry
from shapefinder.analysis.statistics.anova import compute_anova_steps
from shapefinder.analysis.statistics.formula import format_term, parse_formula
from shapefinder.analysis.statistics.linear_model import build_design_term
from shapefinder.analysis.statistics.pairwise import adjust_p_values, compare_groups_steps
from shapefinder.analysis.statistics.variables import Factor
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import run_to_completion


def make_factor(codes):
    return Factor.from_values("factor", [str(code) for code in codes])


def run_anova(responses, terms, permutation_count=99, seed=0):
    design = [build_design_term(str(index), variables) for index, variables in enumerate(terms)]
    return run_to_completion(compute_anova_steps(responses, design, permutation_count, seed))


def compute_lstsq_residuals(responses, columns):
    design = np.column_stack([np.ones(len(responses)), *columns])
    return responses - design @ np.linalg.lstsq(design, responses)[0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("log_size + population * sex", ["log_size", "population", "sex", "population:sex"]),
        ("a:b + a", ["a", "a:b"]),
        ("shape ~ a / b", ["a", "a:b"]),
        ("(a + b + c)^2 - a:c", ["a", "b", "c", "a:b", "b:c"]),
        ("log(mass) + factor(site) + C(`lake id`)", ["log(mass)", "factor(site)", "factor(lake id)"]),
        ("`body mass` + région", ["body mass", "région"]),
    ],
)
def test_formula_expands_in_r_order(formula, expected):
    assert list(map(format_term, parse_formula(formula))) == expected


@pytest.mark.parametrize(
    "formula", ["a +", "(a", "a b", "a - 1", "1", "a | b", ".", "2:a", "(a+b)**99", "f(1 +)"]
)
def test_invalid_formula_raises_one_line(formula):
    with pytest.raises(ShapefinderError, match=r"^formula [^\n]*$"):
        parse_formula(formula)


@pytest.mark.parametrize("template", ["{}", "{{{}}}", "log({})", "I({})", "a + C({})", "a:{}"])
def test_formula_never_evaluates_python(template, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ShapefinderError):
        parse_formula(template.format("open('marker', 'w')"))
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=300)
@given(st.text("ab10+-*/:^()`~.{}%' ", max_size=9))
def test_any_formula_gives_terms_or_a_user_error(formula):
    try:
        terms = parse_formula(formula)
    except ShapefinderError as error:
        assert "\n" not in str(error)
    else:
        assert terms and all(terms)


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_sums_of_squares_equal_those_of_nested_least_squares_fits(seed):
    rng = np.random.default_rng(seed)
    responses, covariate = rng.normal(size=(30, 4)), rng.normal(50, 1, size=30)
    first, second = make_factor(rng.integers(3, size=30)), make_factor(rng.integers(2, size=30))
    rows = run_anova(responses, [[covariate], [first], [second], [first, second], [covariate, first]], 1)
    a, b = first.build_indicators()[:, 1:], second.build_indicators()[:, 1:]
    columns = [covariate, a, b, a * b, a * covariate[:, None]]
    residual_ss = [np.sum(compute_lstsq_residuals(responses, columns[:count]) ** 2) for count in range(6)]
    expected = [*-np.diff(residual_ss), residual_ss[-1], residual_ss[0]]
    assert [row.ss for row in rows] == pytest.approx(expected, abs=1e-7)
    assert sum(row.df for row in rows[:-1]) == rows[-1].df == 29


def test_univariate_f_equals_that_of_scipy():
    values = np.random.default_rng(0).normal(size=(3, 8))
    row = run_anova(values.reshape(-1, 1), [[make_factor(np.repeat(range(3), 8))]], 9999)[0]
    expected = stats.f_oneway(*values)
    assert row.f == pytest.approx(expected.statistic)
    assert row.p == pytest.approx(expected.pvalue, abs=0.03)


def test_p_value_approaches_the_exhaustive_residual_randomization():
    rng = np.random.default_rng(3)
    covariate, codes = rng.normal(size=6), np.array([0, 0, 0, 1, 1, 1])
    responses = rng.normal(size=(6, 2)) + 5 * covariate[:, None] + codes[:, None]
    residuals = compute_lstsq_residuals(responses, [covariate])

    def compute_f(order):
        permuted = responses - residuals + residuals[list(order)]
        reduced, full = (
            np.sum(compute_lstsq_residuals(permuted, c) ** 2) for c in ([covariate], [covariate, codes])
        )
        return (reduced - full) / (full / 3)

    f_values = np.array([compute_f(order) for order in permutations(range(6))])
    row = run_anova(responses, [[covariate], [make_factor(codes)]], 19999)[1]
    assert row.f == pytest.approx(f_values[0])
    assert row.p == pytest.approx(np.mean(f_values >= f_values[0] - 1e-9), abs=0.01)


def test_true_nulls_are_rejected_at_five_percent_despite_a_confounded_covariate():
    rng = np.random.default_rng(0)
    population, sex = make_factor([0] * 10 + [1] * 20), make_factor([0, 1, 1] * 10)
    p_values = []
    for seed in range(600):
        log_size = rng.normal(size=30) + population.codes
        responses = rng.normal(size=(30, 6)) * [3, 2, 1, 1, 1, 1] + np.outer(log_size, [4, 0, 2, 0, 0, 1])
        rows = run_anova(responses, [[log_size], [population], [sex], [population, sex]], seed=seed)
        covariates = [build_design_term("log_size", [log_size])]
        comparison = run_to_completion(compare_groups_steps(responses, population, covariates, 99, seed))
        p_values.append([*(row.p for row in rows[:4]), comparison.distances[0].p])
    rejection_rates = np.mean(np.array(p_values) <= 0.05, axis=0)
    assert rejection_rates[0] == 1
    # Three standard errors of a rate of 0.05 in 600 simulations.
    assert rejection_rates[1:] == pytest.approx([0.05] * 4, abs=0.027)


def test_aliased_term_is_untested_and_saturated_model_raises():
    responses, factor = np.random.default_rng(0).normal(size=(6, 2)), make_factor([0, 0, 0, 1, 1, 1])
    aliased = run_anova(responses, [[factor], [factor]])[1]
    assert (aliased.df, aliased.ss, aliased.f, aliased.p) == (0, 0, None, None)
    with pytest.raises(ShapefinderError, match="6 parameters for 6 specimens"):
        run_anova(responses, [[make_factor(range(6))]])


def test_pairwise_distances_are_between_adjusted_means_and_skip_aliased_covariates():
    rng = np.random.default_rng(0)
    groups = make_factor(np.repeat(range(3), 10))
    covariate = rng.normal(size=30) + groups.codes
    means = np.array([[0, 0], [0, 0], [3, 4]])
    responses = means[groups.codes] + np.outer(covariate, [2, 1]) + rng.normal(0, 0.01, (30, 2))
    covariates = [
        build_design_term("region", [make_factor(groups.codes > 0)]),
        build_design_term("x", [covariate]),
    ]
    comparison = run_to_completion(compare_groups_steps(responses, groups, covariates, 99, 0))
    assert comparison.adjusted_for == ("x",)
    assert [pair.distance for pair in comparison.distances] == pytest.approx([0, 5, 5], abs=0.02)
    assert [pair.p <= 0.05 for pair in comparison.distances] == [False, True, True]


def test_holm_correction_is_monotone_and_capped():
    assert adjust_p_values(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert adjust_p_values(np.array([0.6, 0.7])).tolist() == [1, 1]


def test_size_correction_removes_the_slope_and_keeps_the_group_difference():
    rng = np.random.default_rng(0)
    groups = make_factor([0] * 20 + [1] * 20)
    log_sizes = rng.normal(size=40) + 3 * groups.codes
    slope, difference = rng.normal(size=(2, 5, 2))
    shapes = np.multiply.outer(log_sizes, slope) + np.multiply.outer(groups.codes, difference)
    shapes += rng.normal(0, 0.001, shapes.shape)
    allometry = run_to_completion(fit_allometry_steps(shapes, log_sizes, groups, 99, 0))
    np.testing.assert_allclose(allometry.slope, slope, atol=0.001)
    means = groups.compute_means(remove_allometry(shapes, log_sizes, allometry))
    np.testing.assert_allclose(means[1] - means[0], difference, atol=0.003)
    assert [row.term for row in allometry.anova[:3]] == ["group", "log_size", "group:log_size"]
