"""An R script that holds a study's data and repeats its analysis in geomorph."""

import re
import unicodedata
from collections.abc import Iterable

from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.alignment import convert_to_xy
from shapefinder.analysis.statistics.formula import Predictor
from shapefinder.analysis.statistics.fourier import recover_coefficients
from shapefinder.analysis.statistics.variables import LOG_SIZE, SIZE_VARIABLES, Factor
from shapefinder.core.runtime.arrays import Array
from shapefinder.io.formats.naming import make_unique

# R's reserved words, and the names of the script's own variables.
_RESERVED_NAMES = (
    *("if", "else", "repeat", "while", "function", "for", "in", "next", "break"),
    *("TRUE", "FALSE", "NULL", "Inf", "NaN", "NA", "NA_integer_", "NA_real_", "NA_character_", "NA_complex_"),
    *("shape", "group", *SIZE_VARIABLES),
)
_MAX_LINE_LENGTH = 100


def build_r_script(analysis: ShapeAnalysis) -> str:
    """Return the script as ASCII text. It reads no file, and users' text appears only in string literals."""
    names = _name_predictors(analysis)
    sections = [
        [
            "# Repeats a napari-shapefinder analysis. P-values differ by permutation error.",
            '# install.packages("geomorph")',
            "library(geomorph)",
            "library(RRPP)",
        ],
        _write_shapes(analysis),
        _write_arching(analysis),
        _write_averaging(analysis),
        _write_variables(analysis, names),
        _write_tests(analysis, names),
        _write_ordinations(analysis),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def quote_r_string(text: str) -> str:
    """Return an ASCII string literal that R reads as `text`, with U+FFFD for what R cannot store."""

    def escape_character(match: re.Match[str]) -> str:
        is_invalid = match[0] == "\0" or unicodedata.category(match[0]) == "Cs"
        return f"\\U{{{0xFFFD if is_invalid else ord(match[0]):x}}}"

    return '"' + re.sub(r'[^ -~]|["\\]', escape_character, text) + '"'


def _name_predictors(analysis: ShapeAnalysis) -> dict[Predictor, str]:
    """Return a distinct R expression for each predictor."""
    predictors = [
        predictor for predictor in analysis.design.variables if predictor.name not in SIZE_VARIABLES
    ]
    words = [re.sub("[^A-Za-z0-9]+", "_", predictor.label).strip("_") for predictor in predictors]
    identifiers = [word if word[:1].isalpha() else f"v{word}" for word in words]
    names = dict(
        zip(predictors, make_unique([*_RESERVED_NAMES, *identifiers])[len(_RESERVED_NAMES) :], strict=True)
    )
    return {predictor: names.get(predictor, predictor.label) for predictor in analysis.design.variables}


def _format_vector(items: Iterable[str]) -> str:
    """Return `c(...)` in short lines, since R's console limits the length of a line."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _MAX_LINE_LENGTH:
            lines.append("")
        lines[-1] += f" {item},"
    return "c(\n " + "\n ".join(lines).removesuffix(",") + ")"


def _format_numbers(values: Array) -> str:
    return _format_vector(f"{value:.10g}" for value in values.ravel())


def _format_factor(factor: Factor) -> str:
    levels = _format_vector(map(quote_r_string, factor.levels))
    return f"factor({_format_numbers(factor.codes + 1)}, labels = {levels})"


def _write_shapes(analysis: ShapeAnalysis) -> list[str]:
    """Define `shape`, a matrix with a row for each digitisation, and `centroid_size`."""
    aligned, harmonic_count = analysis.aligned, analysis.settings.harmonics
    specimen_count, point_count, _ = aligned.points.shape
    lines = [f"ids <- {_format_vector(map(quote_r_string, aligned.matrix.ids))}"]
    if harmonic_count:
        coefficients = recover_coefficients(convert_to_xy(aligned.coordinates), harmonic_count)
        return [
            *lines,
            "# Normalised elliptic Fourier coefficients a1, b1, c1, d1, a2, ..., which geomorph lacks.",
            f"shape <- matrix({_format_numbers(coefficients)}, nrow = {specimen_count}, byrow = TRUE)",
            "rownames(shape) <- ids",
            f"centroid_size <- {_format_numbers(aligned.compute_centroid_sizes())}",
        ]
    points = convert_to_xy(aligned.points - aligned.points.min(axis=1, keepdims=True))
    points = (points.T * (aligned.matrix.scales or 1)).T
    lines += [
        "# Scaled coordinates, after mirroring and the estimation of missing points.",
        f"landmarks <- array({_format_numbers(points.transpose(0, 2, 1))},",
        f"  dim = c({point_count}, 2, {specimen_count}), dimnames = list(NULL, NULL, ids))",
    ]
    sliding_arguments = ""
    if aligned.sliders:
        numbers = _format_vector(str(index + 1) for slider in aligned.sliders for index in slider)
        lines.append(f"sliders <- matrix({numbers}, ncol = 3, byrow = TRUE)")
        sliding_arguments = "curves = sliders, ProcD = FALSE, "
    return [
        *lines,
        f"gpa <- gpagen(landmarks, {sliding_arguments}print.progress = FALSE)",
        "shape <- two.d.array(gpa$coords)",
        "centroid_size <- gpa$Csize",
    ]


def _write_arching(analysis: ShapeAnalysis) -> list[str]:
    aligned = analysis.aligned
    if aligned.arching_vector is None:
        return []
    return [
        "# Rotate the arching vector from its mean shape to geomorph's, and project it out.",
        "as_complex <- function(xy) complex(real = xy[c(TRUE, FALSE)], imaginary = xy[c(FALSE, TRUE)])",
        f"reference <- as_complex({_format_numbers(convert_to_xy(aligned.coordinates.mean(axis=0)))})",
        f"arching <- as_complex({_format_numbers(convert_to_xy(aligned.arching_vector))})",
        "arching <- arching * exp(1i * Arg(sum(Conj(reference) * as_complex(colMeans(shape)))))",
        "arching <- c(rbind(Re(arching), Im(arching)))",
        "shape <- shape - sweep(shape, 2, colMeans(shape)) %*% tcrossprod(arching)",
    ]


def _write_averaging(analysis: ShapeAnalysis) -> list[str]:
    if analysis.individuals is None:
        return []
    return [
        "# Average the digitisations of each individual.",
        f"individual <- {_format_numbers(analysis.individuals.codes + 1)}",
        "shape <- rowsum(shape, individual) / tabulate(individual)",
        "centroid_size <- c(rowsum(centroid_size, individual)) / tabulate(individual)",
    ]


def _write_variables(analysis: ShapeAnalysis, names: dict[Predictor, str]) -> list[str]:
    columns = ["shape = shape", "centroid_size = centroid_size", f"{LOG_SIZE} = log(centroid_size)"]
    for predictor, variable in analysis.design.variables.items():
        if predictor.name not in SIZE_VARIABLES:
            values = _format_factor(variable) if isinstance(variable, Factor) else _format_numbers(variable)
            columns.append(f"{names[predictor]} = {values}")
    if analysis.groups:
        columns.append(f"group = {_format_factor(analysis.groups)}")
    return ["study <- geomorph.data.frame(\n" + ",\n".join(columns) + ")"]


def _write_tests(analysis: ShapeAnalysis, names: dict[Predictor, str]) -> list[str]:
    settings, specification = analysis.settings, analysis.design.specification
    terms = {
        label: ":".join(names[predictor] for predictor in term)
        for label, term in zip(specification.labels, specification.terms, strict=True)
    }

    def write_fit(name: str, model_terms: Iterable[str], response: str = "shape") -> str:
        return (
            f"{name} <- procD.lm({response} ~ {' + '.join(model_terms) or 1}, data = study,\n"
            f'  iter = {settings.permutations}, RRPP = TRUE, SS.type = "I", print.progress = FALSE)'
        )

    lines = []
    if terms:
        lines += ["# Procrustes ANOVA", write_fit("fit", terms.values()), "print(anova(fit))"]
    if size_terms := [terms[row.term] for row in analysis.size_anova[:-2]]:
        lines += [
            "# Centroid size",
            write_fit("size_fit", size_terms, "centroid_size"),
            "print(anova(size_fit))",
        ]
    if analysis.pairwise:
        covariates = [terms[label] for label in analysis.pairwise.adjusted_for]
        lines += [
            "# Pairwise distances",
            write_fit("null_fit", covariates),
            write_fit("group_fit", [*covariates, "group"]),
            "distances <- pairwise(group_fit, fit.null = null_fit, groups = study$group)",
            'print(summary(distances, test.type = "dist"))',
        ]
    if analysis.allometry:
        allometry_terms = [row.term for row in analysis.allometry.anova[:-2]]
        lines += ["# Allometry", write_fit("allometry_fit", allometry_terms), "print(anova(allometry_fit))"]
    return lines


def _write_ordinations(analysis: ShapeAnalysis) -> list[str]:
    lines = []
    if analysis.settings.correct_size:
        model = f"{'group + ' if analysis.groups else ''}{LOG_SIZE}"
        lines += [
            "# Size correction",
            f'slope <- coef(lm(shape ~ {model}, data = unclass(study)))["{LOG_SIZE}", ]',
            f"shape <- shape - outer(study${LOG_SIZE} - mean(study${LOG_SIZE}), slope)",
        ]
    colours = ", col = as.integer(study$group)" if analysis.groups else ""
    lines += [
        "# Principal components",
        "pca <- prcomp(shape)",
        "print(summary(pca))",
        f"plot(pca$x[, 1:2], asp = 1, pch = 19{colours})",
    ]
    if analysis.groups and (cva := analysis.canonical_variates):
        group_count = len(analysis.groups.levels)
        lines += [
            "# Cross-validated classification",
            f"cva <- MASS::lda(pca$x[, 1:{cva.component_count}, drop = FALSE], study$group,",
            f"  prior = rep(1 / {group_count}, {group_count}), tol = 1e-10, CV = TRUE)",
            "print(table(group = study$group, predicted = cva$class))",
        ]
    return lines
