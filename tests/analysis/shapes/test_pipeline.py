"""The analysis of a dataset, on simulated studies with known effects."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import f_oneway

from shapefinder.analysis.statistics.pipeline import analyse_shapes_steps
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.core.data.scheme import Curve, Scheme
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.sample.fish import FISH_TEMPLATE


def set_attributes(specimen, **attributes):
    return replace(specimen, attributes={**specimen.attributes, **attributes})


def add_noise(specimens, deviation, seed=1):
    rng = np.random.default_rng(seed)
    return [
        replace(specimen, landmarks=specimen.landmarks + rng.normal(0, deviation, specimen.landmarks.shape))
        for specimen in specimens
    ]


def bend_fish(curvature, depth=1.0):
    """Wrap the sample fish round a circle, keeping the length of its axis."""
    rows, columns = ((FISH_TEMPLATE - FISH_TEMPLATE.mean(axis=0)) * (depth, 1)).T
    radii, angles = 1 / curvature - rows, curvature * columns
    return 500 * np.column_stack([1 / curvature - radii * np.cos(angles), radii * np.sin(angles)]) + 1000


def test_only_simulated_effects_are_significant(specimens, analyse):
    analysis = analyse(specimens, formula="log_size + population * sex")
    assert {row.term: row.p <= 0.01 for row in analysis.anova[:-2]} == {
        "log_size": True,
        "population": True,
        "sex": False,
        "population:sex": False,
    }
    assert analysis.groups.levels == ("lake, f", "lake, m", "river, f", "river, m")
    assert analysis.pairwise.adjusted_for == ("log_size",)
    assert (analysis.unit, analysis.notes) == ("mm", ())
    assert analysis.anova[-1].ss == pytest.approx(39 * analysis.prior.eigenvalues.sum())


def test_size_anova_equals_a_one_way_anova_and_needs_scales(specimens, analyse):
    sized = [replace(fish, scale=0.1 + 0.05 * (fish.attributes["sex"] == "f")) for fish in specimens]
    analysis = analyse(sized, formula="log_size + sex")
    expected = f_oneway(*(analysis.centroid_sizes[analysis.groups.codes == code] for code in (0, 1)))
    row = analysis.size_anova[0]
    assert (row.term, row.f, row.p) == ("sex", pytest.approx(expected.statistic), 0.01)
    assert analyse([fish.with_scale(None) for fish in sized], formula="sex").size_anova == ()


def test_group_by_alone_treats_numbers_as_levels(specimens, analyse):
    coded = [set_attributes(specimen, site=str(index % 4 * 5)) for index, specimen in enumerate(specimens)]
    grouped = analyse(coded, group_by=("Site",))
    assert (grouped.anova[0].df, grouped.groups.levels) == (3, ("0", "5", "10", "15"))
    assert analyse(coded, formula="factor(site)").anova[0].ss == pytest.approx(grouped.anova[0].ss)
    continuous = analyse(coded, formula="site")
    assert continuous.anova[0].df == 1
    assert "factor(site)" in continuous.notes[0]


def test_covariate_accepts_decimal_commas_and_rejects_a_mistyped_value(specimens, analyse):
    masses = [specimen.attributes["Body mass"].replace(".", ",") for specimen in specimens]
    commas = [set_attributes(specimen, mass=mass) for specimen, mass in zip(specimens, masses, strict=True)]
    assert (
        analyse(commas, formula="log(mass)").anova[0].f
        == analyse(specimens, formula="log(body_mass)").anova[0].f
    )
    with pytest.raises(ShapefinderError, match="non-numeric value '1,2 g'"):
        analyse([set_attributes(commas[0], mass="1,2 g"), *commas[1:]], formula="mass")
    grouped = [set_attributes(specimen, mass=f"1 {index:03}.5") for index, specimen in enumerate(specimens)]
    assert analyse(grouped, formula="mass").anova[0].df == 1


def test_incomplete_specimens_are_named_and_do_not_affect_the_result(specimens, analyse):
    incomplete = [
        replace(specimens[0], attributes={}),
        replace(specimens[1], unfinished=True),
        *specimens[2:],
    ]
    analysis = analyse(incomplete, group_by=("population",))
    assert analysis.notes == (
        "Left out 1 specimen with unfinished landmarks: fish01.",
        "Left out 1 specimen without a value of population: fish00.",
    )
    assert analysis.anova == analyse(specimens[2:], group_by=("population",)).anova
    assert (analysis.ids[0], analysis.rows[0][1]) == ("fish02", specimens[2])


def test_sizes_are_converted_between_units_and_never_mixed_with_pixels(specimens, analyse):
    converted = [*specimens[:20], *(replace(specimen, scale=0.01, unit="cm") for specimen in specimens[20:])]
    np.testing.assert_allclose(analyse(converted).centroid_sizes, analyse(specimens).centroid_sizes)
    mixed = [specimens[0].with_scale(None), *specimens[1:]]
    for settings in ({"formula": "log_size"}, {"correct_size": True}):
        with pytest.raises(ShapefinderError, match="1 of 40 specimens have no scale in mm: fish00"):
            analyse(mixed, **settings)
    shape_only = analyse(mixed, group_by=("population",))
    assert (shape_only.unit, shape_only.allometry) == ("px", None)
    unscaled = analyse([specimen.with_scale(None) for specimen in specimens], formula="log_size")
    assert "one magnification" in unscaled.notes[0]


def test_size_correction_leaves_no_within_group_correlation_with_size(specimens, analyse):
    analysis = analyse(specimens, group_by=("population",), correct_size=True)
    log_sizes = np.log(analysis.centroid_sizes)
    deviations = log_sizes - analysis.groups.compute_means(log_sizes)[analysis.groups.codes]
    np.testing.assert_allclose(deviations @ analysis.scores, 0, atol=1e-12)
    assert analysis.anova == analyse(specimens, formula="log_size + population").anova


def test_landmark_subset_equals_the_analysis_of_those_points(specimens, analyse):
    subset = (0, 2, 3, 6)
    expected = analyse(
        [replace(specimen, landmarks=specimen.landmarks[list(subset)]) for specimen in specimens]
    )
    np.testing.assert_allclose(analyse(specimens, landmarks=subset).coordinates, expected.coordinates)


def test_curves_slide_only_on_request(specimens, analyse):
    scheme = Scheme(Scheme.numbered(9).names, curves=(Curve("back", 8, 0, 3),))
    curved = [replace(specimen, curves=(specimen.landmarks[:4],)) for specimen in specimens]
    fixed, slid = analyse(curved, scheme), analyse(curved, scheme, slide=True)
    assert (len(fixed.aligned.sliders), len(slid.aligned.sliders)) == (0, 6)
    assert abs(fixed.coordinates - slid.coordinates).max() > 1e-3
    np.testing.assert_allclose(fixed.centroid_sizes, slid.centroid_sizes)


def test_missing_points_are_reported_and_a_displaced_point_is_an_outlier(specimens, analyse):
    specimens[3].landmarks[2] = np.nan
    specimens[7].landmarks[5] += 60
    analysis = analyse(specimens, group_by=("population",))
    assert analysis.notes == ("Estimated 1 missing point in fish03.",)
    assert (analysis.outliers[0].index, analysis.outliers[0].point_index) == (7, 5)


@pytest.mark.parametrize("has_series", [False, True])
def test_arching_removal_keeps_the_group_difference(has_series, analyse, make_dataset):
    curvatures = np.random.default_rng(0).normal(0, 0.25, 30)

    def make_fish(curvatures):
        fish = [
            Specimen(
                landmarks=bend_fish(curvature, 1 + 0.05 * (index % 2)), attributes={"deep": str(index % 2)}
            )
            for index, curvature in enumerate(curvatures)
        ]
        return add_noise(fish, 0.3)

    postures = [Specimen(landmarks=bend_fish(curvature) * (1, -1)) for curvature in np.linspace(-0.4, 0.4, 6)]
    inputs = {"arching_series": [make_dataset(postures)] * has_series}
    bent = analyse(make_fish(curvatures), group_by=("deep",))
    corrected = analyse(make_fish(curvatures), inputs=inputs, group_by=("deep",), remove_arching=True)
    straight = analyse(make_fish([1e-6] * 30), group_by=("deep",))
    assert bent.anova[0].r_squared < 0.2 < 0.7 < corrected.anova[0].r_squared
    assert corrected.pairwise.distances[0].distance == pytest.approx(
        straight.pairwise.distances[0].distance, rel=0.1
    )
    assert corrected.aligned.arching_fraction > 0.85


def test_fourier_analysis_ignores_facing_direction_and_start(analyse):
    rng = np.random.default_rng(0)
    fish = []
    for index in range(8):
        points = (FISH_TEMPLATE * (1 + 0.2 * (index % 2), 1)) @ (1, 1j) * np.exp(1j * rng.uniform(0, 6)) * 300
        outline = np.column_stack([points.real, points.imag * (-1 if index % 3 == 0 else 1)]) + 1000
        fish.append(Specimen(outline=np.roll(outline, index * 3, axis=0)[:: -1 if index > 4 else 1]))
    analysis = analyse(fish, harmonics=6)
    coefficients = analysis.get_fourier_coefficients()
    assert analysis.mirrored == tuple(index % 3 == 0 for index in range(8))
    np.testing.assert_allclose(coefficients, np.tile(coefficients[:2], (4, 1, 1)), atol=1e-9)
    assert coefficients[1, 0, 3] > coefficients[0, 0, 3] > 0


def test_repeats_in_another_file_and_in_one_file_agree(specimens, analyse, make_dataset):
    second = add_noise(specimens[:10], 2)
    repeats = make_dataset(second)
    unmatched = replace(repeats.photos[0], path=repeats.photos[0].path.with_name("other.jpg"))
    repeats = replace(repeats, photos=(*repeats.photos[::-1], unmatched))
    separate = analyse(specimens, inputs={"repeats": [repeats]})
    assert separate.notes == ("No analysed specimen matches 1 repeat: other.jpg.",)
    assert 0.9 < separate.repeatability.repeatability < 1

    labelled = [
        set_attributes(specimen, fish=str(index % 40)) for index, specimen in enumerate(specimens + second)
    ]
    joint = analyse(labelled, individual="fish", group_by=("population",))
    assert joint.repeatability.repeatability == pytest.approx(separate.repeatability.repeatability, abs=1e-3)
    assert (len(joint.ids), joint.anova[-1].df) == (40, 39)
    with pytest.raises(ShapefinderError, match="both 'lake' and 'river' as its population"):
        analyse(specimens, individual="sex", group_by=("population",))


def test_prediction_error_ignores_specimens_with_missing_points(specimens, analyse):
    predictions = add_noise(specimens, 2)
    specimens[0].landmarks[1] = np.nan
    analysis = analyse(specimens, inputs={"predictions": list(zip(specimens, predictions, strict=True))})
    # Fourteen shape dimensions, each with an error of 2 px, at the specimens' centroid size in pixels.
    expected = 2 * np.sqrt(14 * np.mean((analysis.centroid_sizes / 0.1) ** -2))
    assert analysis.prediction_error.specimen_count == 39
    assert analysis.prediction_error.rms_distance == pytest.approx(expected, rel=0.1)


def test_origin_is_flagged_only_for_the_confounded_factor(specimens, analyse):
    mixed = [
        replace(specimen, review=ReviewStatus.ACCEPTED) if index % 2 or index >= 32 else specimen
        for index, specimen in enumerate(specimens)
    ]
    (note,) = analyse(mixed, formula="origin + population + sex").notes
    assert "confounded with population (manual: 16 of 20 in lake, 0 of 20 in river)" in note


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"formula": "habitat"}, "unknown variable 'habitat'; expected one of population, sex"),
        ({"group_by": ("category",)}, "only the level 'specimen'"),
        ({"group_by": ("log_size",)}, "continuous"),
        ({"group_by": "sex"}, "tuple of names"),
        ({"landmarks": (0, 1, 9)}, "point 10"),
        ({"landmarks": (0, 1)}, "at least 3"),
        ({"slide": True}, "no semilandmark can slide"),
        ({"harmonics": 5}, "needs outlines"),
        ({"harmonics": 5, "slide": True}, "cannot be combined"),
        ({"permutations": 0}, "permutations must be from 1"),
    ],
)
def test_invalid_settings_name_their_cause(settings, message, specimens, analyse):
    with pytest.raises(ShapefinderError, match=message):
        analyse(specimens, **settings)


def test_progress_is_monotone_and_fine_enough_to_cancel(specimens, make_dataset):
    settings = ShapeSettings(formula="population * sex", permutations=30_000)
    fractions = [progress.fraction for progress in analyse_shapes_steps(make_dataset(specimens), settings)]
    assert fractions == sorted(fractions)
    assert np.diff(fractions).max() <= 0.3
    assert len(fractions) > 20
