"""The methods paragraph of a report, written from the settings that were used."""

from importlib.metadata import version

from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.core.data.specimen import ReviewStatus
from shapefinder.core.runtime.text import format_count

_REFERENCES = {
    "Arnqvist and Mårtensson 1998": "Arnqvist G, Mårtensson T (1998). Measurement error in geometric "
    "morphometrics: empirical strategies to assess and reduce its impact on measures of shape. Acta "
    "Zoologica Academiae Scientiarum Hungaricae 44: 73-96.",
    "Bookstein 1989": "Bookstein FL (1989). Principal warps: thin-plate splines and the decomposition of "
    "deformations. IEEE Transactions on Pattern Analysis and Machine Intelligence 11: 567-585.",
    "Bookstein 1997": "Bookstein FL (1997). Landmark methods for forms without landmarks: morphometrics of "
    "group differences in outline shape. Medical Image Analysis 1: 225-243.",
    "Burnaby 1966": "Burnaby TP (1966). Growth-invariant discriminant functions and generalized distances. "
    "Biometrics 22: 96-110.",
    "Collyer et al. 2015": "Collyer ML, Sekora DJ, Adams DC (2015). A method for analysis of phenotypic "
    "change for phenotypes described by high-dimensional data. Heredity 115: 357-365.",
    "Drake and Klingenberg 2008": "Drake AG, Klingenberg CP (2008). The pace of morphological change: "
    "historical transformation of skull shape in St Bernard dogs. Proceedings of the Royal Society B 275: "
    "71-76.",
    "Goodall 1991": "Goodall C (1991). Procrustes methods in the statistical analysis of shape. Journal of "
    "the Royal Statistical Society B 53: 285-339.",
    "Holm 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. Scandinavian "
    "Journal of Statistics 6: 65-70.",
    "Kuhl and Giardina 1982": "Kuhl FP, Giardina CR (1982). Elliptic Fourier features of a closed contour. "
    "Computer Graphics and Image Processing 18: 236-258.",
    "Rohlf and Slice 1990": "Rohlf FJ, Slice D (1990). Extensions of the Procrustes method for the optimal "
    "superimposition of landmarks. Systematic Zoology 39: 40-59.",
    "Valentin et al. 2008": "Valentin AE, Penin X, Chanut J-P, Sévigny J-M, Rohlf FJ (2008). Arching effect "
    "on fish body shape in geometric morphometric studies. Journal of Fish Biology 73: 623-638.",
}
_REVIEW_PHRASES = {
    ReviewStatus.MANUAL: "read as manual annotations",
    ReviewStatus.CORRECTED: "predicted by a model and corrected",
    ReviewStatus.ACCEPTED: "predicted by a model and accepted on review",
    ReviewStatus.UNREVIEWED: "predicted by a model without review",
}


def describe_methods(analysis: ShapeAnalysis) -> tuple[str, list[str]]:
    """Return the methods paragraph, and the references that it cites in alphabetical order."""
    sentences = [*_describe_shapes(analysis), *_describe_tests(analysis), *_describe_errors(analysis)]
    sentences.append(f"All analyses were run in napari-shapefinder {version('napari-shapefinder')}.")
    paragraph = " ".join(sentences)
    return paragraph, [reference for citation, reference in _REFERENCES.items() if citation in paragraph]


def _describe_shapes(analysis: ShapeAnalysis) -> list[str]:
    aligned, settings = analysis.aligned, analysis.settings
    reviews = [specimen.review for specimen in aligned.specimens]
    origins = [
        f"{reviews.count(status)} {phrase}" for status, phrase in _REVIEW_PHRASES.items() if status in reviews
    ]
    sentences = [f"The data were {len(reviews)} digitised specimens ({'; '.join(origins)})."]
    if mirrored_count := sum(aligned.matrix.mirrored):
        sentences.append(f"We reflected {format_count(mirrored_count, 'specimen')} that faced the other way.")
    if aligned.is_imputed.any():
        sentences.append(
            f"We estimated {format_count(int(aligned.is_imputed.sum()), 'missing point')} from the other "
            "points with a point distribution model of "
            f"{format_count(len(aligned.prior.modes), 'principal component')}."
        )
    point_count = len(aligned.point_indices)
    if settings.harmonics:
        sentences.append(
            f"Outlines were described by {format_count(settings.harmonics, 'elliptic Fourier harmonic')}, "
            "normalised for size, rotation and starting point by the first (Kuhl and Giardina 1982). Size "
            f"was the centroid size of {point_count} evenly spaced outline points."
        )
    else:
        numbers = ", ".join(str(index + 1) for index in aligned.point_indices)
        subset = f" (numbers {numbers})" if settings.landmarks else ""
        sentences.append(
            f"Configurations of {point_count} points{subset} were superimposed by generalised Procrustes "
            "analysis (Rohlf and Slice 1990) and projected orthogonally on the tangent space."
        )
    if aligned.sliders:
        sentences.append(
            f"During the superimposition, {format_count(len(aligned.sliders), 'semilandmark')} slid along "
            "the curves' tangents to minimise bending energy (Bookstein 1997)."
        )
    if settings.remove_arching:
        model = (
            f"the mean first principal component of {analysis.arching_series_count} posture series "
            "(Valentin et al. 2008)"
            if analysis.arching_series_count
            else "a simulated circular bend of the mean shape, in place of the posture series of "
            "Valentin et al. 2008"
        )
        sentences.append(
            f"Body arching was modelled as {model}, and removed by orthogonal projection (Burnaby 1966); it "
            f"accounted for {aligned.arching_fraction:.1%} of the shape variance."
        )
    if analysis.individuals:
        sentences.append(f"Repeated digitisations were averaged, which left {len(analysis.ids)} individuals.")
    return sentences


def _describe_tests(analysis: ShapeAnalysis) -> list[str]:
    settings, groups = analysis.settings, analysis.groups
    sentences = []
    if analysis.anova:
        test = (
            "a multivariate ANOVA of the coefficients"
            if settings.harmonics
            else "Procrustes ANOVA (Goodall 1991)"
        )
        sentences.append(
            f"The model shape ~ {analysis.design.formula} was tested by {test} with sequential sums of "
            "squares."
        )
    if size_terms := [row.term for row in analysis.size_anova[:-2]]:
        sentences.append(f"The model centroid size ~ {' + '.join(size_terms)} was tested likewise.")
    if groups and analysis.pairwise:
        terms = analysis.pairwise.adjusted_for
        means = f"least-squares means, adjusted for {', '.join(terms)}" if terms else "means"
        correction = ", with Holm's correction (Holm 1979)" if len(groups.levels) > 2 else ""
        sentences.append(
            f"The {len(groups.levels)} groups ({groups.name}) were compared by the distances between their "
            f"{means}{correction}."
        )
    if analysis.allometry:
        sentences.append(
            f"Allometry was estimated by a{' pooled within-group' if groups else ''} regression of shape on "
            f"the natural logarithm of centroid size (in {analysis.unit_label}), and plotted as regression "
            "scores (Drake and Klingenberg 2008)."
        )
    if analysis.anova or analysis.allometry:
        sentences.append(
            f"P-values come from {format_count(settings.permutations, 'random permutation')} of the reduced "
            f"models' residuals (Collyer et al. 2015), with seed {settings.seed}."
        )
    if settings.correct_size:
        sentences.append("Ordinations and mean shapes use the shapes as corrected to the mean log size.")
    sentences.append("Variation was summarised by principal components of the covariance matrix.")
    if cva := analysis.canonical_variates:
        sentences.append(
            "Canonical variates were computed from the first "
            f"{format_count(cva.component_count, 'component')}, and specimens were classified by "
            "Mahalanobis distance with equal priors and leave-one-out cross-validation."
        )
    sentences.append("Shape differences were drawn as thin-plate splines (Bookstein 1989).")
    return sentences


def _describe_errors(analysis: ShapeAnalysis) -> list[str]:
    sentences = []
    if repeatability := analysis.repeatability:
        sentences.append(
            f"Repeatability (Arnqvist and Mårtensson 1998) was {repeatability.repeatability:.3f}, from "
            f"{repeatability.digitisation_count} digitisations of {repeatability.individual_count} "
            "individuals."
        )
    if error := analysis.prediction_error:
        sentences.append(
            f"On {error.specimen_count} annotated specimens that the model was not trained on, its "
            f"predictions lay at a root mean square {analysis.distance_label} of {error.rms_distance:.4f} "
            f"from the annotations, and kept {error.variance_kept:.0%} of their shape variance."
        )
    return sentences
