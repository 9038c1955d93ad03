"""Splines, sliding, Fourier descriptors, CVA and repeatability, each against an independent calculation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator
from scipy.linalg import eigh
from scipy.optimize import minimize

from shapefinder.analysis.statistics.fourier import (
    compute_fourier_coefficients,
    embed_coefficients,
    normalize_fourier_coefficients,
    recover_coefficients,
)
from shapefinder.analysis.statistics.ordination import (
    compute_canonical_variates,
    compute_principal_components,
    compute_total_ss,
)
from shapefinder.analysis.statistics.quality import compute_prediction_error, compute_repeatability
from shapefinder.analysis.statistics.superimposition import (
    restrict_sliders,
    slide_semilandmarks,
    superimpose_steps,
)
from shapefinder.analysis.statistics.thin_plate_spline import compute_bending_energy_matrix, warp_points
from shapefinder.analysis.statistics.variables import Factor
from shapefinder.core.morphometrics.semilandmarks import list_chain_sliders, list_closed_sliders
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.sample.fish import FISH_TEMPLATE


def make_arch(parameters):
    """Points on a half ellipse, and a fixed landmark below it."""
    return np.vstack([np.column_stack([-0.6 * np.sin(parameters), -np.cos(parameters)]), [0.5, 0.1]])


def test_warp_equals_the_spline_of_scipy():
    reference, target, points = np.random.default_rng(0).normal(size=(3, 9, 2))
    expected = RBFInterpolator(reference, target, kernel="thin_plate_spline")(points)
    np.testing.assert_allclose(warp_points(reference, target, points), expected, atol=1e-8)


def test_sliding_finds_the_numerical_minimum_of_the_bending_energy():
    rng = np.random.default_rng(0)
    reference = make_arch(np.linspace(0, np.pi, 7))
    shape = reference + rng.normal(0, 0.04, reference.shape)
    chords = shape[2:7] - shape[:5]
    kernel = np.linalg.norm(reference[:, None] - reference, axis=2)
    kernel = kernel**2 * np.log(kernel + np.eye(8))
    # The weights of the radial functions lie in the orthogonal complement of the affine functions.
    complement = np.linalg.svd(np.column_stack([np.ones(8), reference]))[0][:, 3:]

    def displace(steps):
        return shape + np.pad(steps[:, None] * chords, ((1, 2), (0, 0)))

    def compute_energy(steps):
        weights = complement @ np.linalg.solve(
            complement.T @ kernel @ complement, complement.T @ displace(steps)
        )
        return np.trace(weights.T @ kernel @ weights)

    expected = displace(minimize(compute_energy, np.zeros(5), tol=1e-12).x)
    sliders = list_chain_sliders([range(7)])
    slid = slide_semilandmarks(shape[None], sliders, compute_bending_energy_matrix(reference))[0]
    assert abs(expected - shape).max() > 0.03
    np.testing.assert_allclose(slid, expected, atol=1e-5)


def test_sliding_removes_the_variation_of_uneven_spacing():
    rng = np.random.default_rng(0)
    offsets = np.pad(rng.normal(0, 0.04, (20, 10)), ((0, 0), (1, 1)))
    points = np.array([make_arch(np.linspace(0, np.pi, 12) + offset) for offset in offsets])
    fixed = run_to_completion(superimpose_steps(points))
    slid = run_to_completion(superimpose_steps(points, list_chain_sliders([range(12)])))
    assert compute_total_ss(slid) < 0.02 * compute_total_ss(fixed)
    assert np.linalg.norm(slid.mean(axis=0) - fixed.mean(axis=0)) < 0.02


def test_restricted_sliders_bridge_omitted_points_and_anchor_a_closed_outline():
    assert restrict_sliders(list_chain_sliders([range(6)]), [0, 2, 3, 4]) == [(0, 1, 2), (1, 2, 3)]
    assert restrict_sliders(list_closed_sliders(4), range(4)) == [(0, 1, 2), (1, 2, 3), (2, 3, 0)]


def test_fourier_coefficients_equal_the_fft_of_the_densely_sampled_outline():
    closed = np.vstack([FISH_TEMPLATE, FISH_TEMPLATE[:1]])
    arc_lengths = np.r_[0, np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1))]
    samples = np.linspace(0, arc_lengths[-1], 2**14, endpoint=False)
    spectrum = np.fft.rfft([np.interp(samples, arc_lengths, values) for values in closed.T]).T[1:9] / 2**13
    expected = np.stack([spectrum.real, -spectrum.imag], axis=2)
    np.testing.assert_allclose(compute_fourier_coefficients(closed, 8), expected, atol=1e-7)


@settings(max_examples=25)
@given(st.floats(-4, 4), st.floats(0.1, 100), st.integers(0, 24))
def test_normalized_coefficients_ignore_pose_and_starting_vertex(angle, scale, start):
    def describe(outline, start):
        coefficients = compute_fourier_coefficients(np.roll(outline, start, axis=0), 6)
        return normalize_fourier_coefficients(coefficients, outline[0] - outline.mean(axis=0))

    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    coefficients = describe(scale * FISH_TEMPLATE @ rotation + 7, start)
    np.testing.assert_allclose(coefficients, describe(FISH_TEMPLATE, 0), atol=1e-9)
    assert coefficients[0].ravel()[:3] == pytest.approx([1, 0, 0], abs=1e-9)


def test_embedding_preserves_distances_and_is_invertible():
    coefficients = np.random.default_rng(0).normal(size=(2, 5, 2, 2))
    points = embed_coefficients(coefficients, 12)
    assert compute_total_ss(points) == pytest.approx(compute_total_ss(coefficients))
    np.testing.assert_allclose(recover_coefficients(points, 5), coefficients)


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_cva_equals_the_generalised_eigenproblem_and_explicit_refits(seed):
    rng = np.random.default_rng(seed)
    codes = np.repeat(range(4), [12, 7, 15, 1])
    groups = Factor.from_values("group", list(map(str, codes)))
    values = (rng.normal(size=(35, 5)) + 0.6 * rng.normal(size=(4, 5))[codes]) @ rng.normal(size=(5, 5))
    cva = compute_canonical_variates(values, groups)

    def fit_groups(values, codes):
        means = {code: values[codes == code].mean(axis=0) for code in set(codes)}
        residuals = values - [means[code] for code in codes]
        return means, residuals.T @ residuals

    centred, within = values - values.mean(axis=0), fit_groups(values, codes)[1]
    eigenvalues, vectors = eigh(centred.T @ centred - within, within / 31)
    np.testing.assert_allclose(abs(cva.scores), abs(centred @ vectors[:, :1:-1]), atol=1e-5)
    np.testing.assert_allclose(cva.variance_explained, eigenvalues[:1:-1] / eigenvalues.sum(), atol=1e-7)
    expected_codes = []
    for index, point in enumerate(values):
        means, scatter = fit_groups(np.delete(values, index, axis=0), np.delete(codes, index))
        distances = {
            code: (point - mean) @ np.linalg.solve(scatter, point - mean) for code, mean in means.items()
        }
        expected_codes.append(min(distances, key=distances.get))
    assert cva.predicted_codes.tolist() == expected_codes
    assert cva.accuracy == pytest.approx(np.mean(codes == expected_codes))


def test_cva_of_noise_with_more_variables_than_specimens_classifies_at_chance():
    rng = np.random.default_rng(0)
    groups = Factor.from_values("group", ["a", "b"] * 15)
    results = [
        compute_canonical_variates(compute_principal_components(shapes).scores, groups)
        for shapes in rng.normal(size=(30, 30, 40, 2))
    ]
    assert {result.component_count for result in results} == {14}
    assert np.mean([result.accuracy for result in results]) == pytest.approx(0.5, abs=0.08)


def test_repeatability_recovers_simulated_variance_components():
    rng = np.random.default_rng(0)
    codes = np.repeat(range(300), [1, 2, 4] * 100)
    shapes = 3 * rng.normal(size=(300, 10, 2))[codes] + rng.normal(size=(len(codes), 10, 2))
    result = compute_repeatability(shapes, Factor.from_values("individual", list(map(str, codes))))
    assert (result.individual_count, result.digitisation_count) == (200, 600)
    assert result.repeatability == pytest.approx(9 / (9 + 1), abs=0.01)
    assert result.rms_distance == pytest.approx(np.sqrt(2 * 20), rel=0.03)


def test_prediction_error_measures_shrinkage_and_bias():
    manual = np.random.default_rng(0).normal(size=(20, 8, 2))
    manual -= manual.mean(axis=0)
    shrunk = compute_prediction_error(manual, 0.8 * manual)
    assert (shrunk.variance_kept, shrunk.r_squared, shrunk.bias) == pytest.approx((0.64, 0.96, 0))
    shifted = compute_prediction_error(manual, manual + 0.5)
    assert (shifted.variance_kept, shifted.rms_distance, shifted.bias) == pytest.approx((1, 2, 2))
