"""Metropolis sampling of an outline's pose and modes (de Souza and colleagues, BMVC 1997)."""

import numpy as np

from shapefinder.core.features.edge_profiles import compute_log_likelihood, extract_profiles
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.morphometrics.pose_prior import TRUNCATION
from shapefinder.core.morphometrics.procrustes import to_complex, to_points
from shapefinder.core.morphometrics.shape_prior import ShapePrior
from shapefinder.core.runtime.arrays import Array

_CHAIN_COUNT = 12
# The probability that a proposal perturbs each state variable.
_PERTURBATION_PROBABILITY = 0.3
# Each proposal draws its standard deviation from these, in pixels of the boundary map.
_STEP_SIZES = 0.2, 0.5, 1.0, 2.0
# A state is a change of pose (row shift, column shift, log scale, rotation), followed by the mode weights
# in standard deviations.
_POSE_VARIABLE_COUNT = 4


def sample_outlines(
    prior: ShapePrior, features: FeaturePyramid, initial_points: Array, mirrored: bool, step_count: int
) -> Array:
    """Sample an outline from its posterior under the shape prior and the edge-profile likelihood.

    The prior over pose is flat, since the search has already bounded the pose.

    Parameters
    ----------
    prior : ShapePrior
        Over evenly spaced outline points.
    features : FeaturePyramid
    initial_points : (point_count, 2) ndarray
        In image coordinates. All chains start at their projection onto the prior.
    mirrored : bool
    step_count : int
        The length of each chain. The first half is discarded as burn-in.

    Returns
    -------
    (sample_count, point_count, 2) ndarray
        In image coordinates, in descending order of posterior density.
    """
    rng = np.random.default_rng(0)
    pose, weights = prior.project(initial_points, mirrored)
    initial_state = np.concatenate(
        [np.zeros(_POSE_VARIABLE_COUNT), np.clip(weights / prior.deviations, -TRUNCATION, TRUNCATION)]
    )
    radius = np.sqrt((prior.template**2).sum(axis=1).mean())
    # The change in each variable that moves the points by about one pixel of the boundary map.
    change_per_length = np.concatenate([[1, 1, 1 / radius, 1 / radius], 1 / (radius * prior.deviations)])
    change_per_pixel = np.minimum(change_per_length / features.reference_length, 1)
    # Profiles are extracted along anticlockwise outlines.
    point_order = slice(None, None, -1 if mirrored else 1)

    def evaluate_states(states: Array) -> tuple[Array, Array]:
        """Return each state's image points and unnormalized log posterior."""
        z_scores = states[:, _POSE_VARIABLE_COUNT:]
        shapes = to_complex(prior.reconstruct(z_scores * prior.deviations))
        shifts = to_complex(states[:, None, :2])
        factors = np.exp(to_complex(states[:, None, 2:_POSE_VARIABLE_COUNT]))
        points = pose.to_image(to_points(factors * shapes + shifts))
        profiles = extract_profiles(features, points[:, point_order], np.full(len(states), pose.size))
        log_densities = compute_log_likelihood(profiles[:, :, -1]) - (z_scores**2).sum(axis=1) / 2
        return points, np.where((abs(z_scores) <= TRUNCATION).all(axis=1), log_densities, -np.inf)

    states = np.tile(initial_state, (_CHAIN_COUNT, 1))
    points, log_densities = evaluate_states(states)
    samples, sample_log_densities = [], []
    for step in range(step_count):
        deviations = rng.choice(_STEP_SIZES, (_CHAIN_COUNT, 1)) * change_per_pixel
        perturbations = deviations * rng.standard_normal(states.shape)
        proposals = states + perturbations * (rng.random(states.shape) < _PERTURBATION_PROBABILITY)
        proposed_points, proposed_log_densities = evaluate_states(proposals)
        accepted = np.log(rng.random(_CHAIN_COUNT)) < proposed_log_densities - log_densities
        states[accepted] = proposals[accepted]
        points[accepted] = proposed_points[accepted]
        log_densities[accepted] = proposed_log_densities[accepted]
        if step >= step_count // 2:
            samples.append(points.copy())
            sample_log_densities.append(log_densities.copy())
    return np.concatenate(samples)[np.argsort(-np.concatenate(sample_log_densities), kind="stable")]
