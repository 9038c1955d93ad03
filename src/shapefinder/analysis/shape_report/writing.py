"""Writing a shape analysis in the format that a path's extension selects."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shapefinder.analysis.shape_report.r_script import build_r_script
from shapefinder.analysis.shapes import ShapeAnalysis
from shapefinder.analysis.statistics.alignment import convert_to_xy
from shapefinder.analysis.statistics.variables import get_origin
from shapefinder.core.runtime.errors import FileError
from shapefinder.io.atomic import write_files
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats.naming import make_unique
from shapefinder.io.tables import encode_table

OUTPUT_SUFFIXES = (".json", ".html", ".htm", ".csv", ".R", ".svg", ".pdf", ".png")


def check_analysis_path(path: PathName) -> None:
    """Raise `FileError` unless `path` ends in one of `OUTPUT_SUFFIXES`."""
    if Path(path).suffix.lower() not in map(str.lower, OUTPUT_SUFFIXES):
        raise FileError(f"{path}: the output must end in {', '.join(OUTPUT_SUFFIXES)}")


def write_shape_analysis(
    analysis: ShapeAnalysis, path: PathName, figures: Sequence[str] = (), components: tuple[int, int] = (0, 1)
) -> None:
    """Write `analysis` atomically. None of its input files is ever replaced.

    Parameters
    ----------
    analysis : ShapeAnalysis
    path : str or os.PathLike
        `.json` for all results, `.html` for the report, `.csv` for scores and aligned coordinates, `.R` for
        the geomorph script, and `.svg`, `.pdf` or `.png` for figures.
    figures : sequence of str, optional
        The panels of a figure file, among "pca", "cva", "allometry", "wireframes" and "grids"; by default
        all that apply.
    components : (int, int), optional
        The indices of the horizontal and vertical axes of the "pca" and "cva" panels of a figure file.
    """
    check_analysis_path(path)
    with add_path_to_errors(path):
        content = _encode_analysis(analysis, Path(path).suffix.lower(), figures, components)
    write_files([(path, content)], analysis.dataset.input_paths)


def _encode_analysis(
    analysis: ShapeAnalysis, suffix: str, figures: Sequence[str], components: tuple[int, int]
) -> bytes:
    if suffix == ".json":
        return json.dumps(analysis.to_json(), indent=1, allow_nan=False).encode()
    if suffix == ".csv":
        return _encode_specimen_table(analysis)
    if suffix == ".r":
        return build_r_script(analysis).encode()
    # matplotlib is imported only for the formats that have figures.
    if suffix in (".html", ".htm"):
        from shapefinder.analysis.shape_report.page import render_page

        return render_page(analysis).encode(errors="backslashreplace")
    from shapefinder.analysis.figures.export import render_figures

    return render_figures(analysis, figures, suffix.removeprefix("."), components)


def _encode_specimen_table(analysis: ShapeAnalysis) -> bytes:
    """One row for each specimen. The shape variables come last, in the order of geomorph's `arrayspecs`."""
    photos, specimens = zip(*analysis.rows, strict=True)
    identity: dict[str, Any] = {"id": analysis.ids, "image": [photo.path.name for photo in photos]}
    results: dict[str, Any] = {
        "origin": list(map(get_origin, specimens)),
        "mirrored": analysis.mirrored,
        "centroid_size": analysis.centroid_sizes,
        "unit": [analysis.unit] * len(specimens),
    }
    if analysis.allometry:
        results["regression_score"] = analysis.allometry.scores
    results |= {f"pc{number}": scores for number, scores in enumerate(analysis.scores.T, 1)}
    if analysis.groups and (cva := analysis.canonical_variates):
        results |= {f"cv{number}": scores for number, scores in enumerate(cva.scores.T, 1)}
        results["predicted_group"] = [analysis.groups.levels[code] for code in cva.predicted_codes]
    variables = analysis.get_fourier_coefficients()
    if variables is None:
        variables, letters = convert_to_xy(analysis.coordinates), "xy"
        numbers = [index + 1 for index in analysis.aligned.point_indices]
    else:
        letters, numbers = "abcd", list(range(1, analysis.settings.harmonics + 1))
    titles = [f"{letter}{number}" for number in numbers for letter in letters]
    results |= zip(titles, variables.reshape(len(variables), -1).T, strict=True)

    names = list(dict.fromkeys(name for specimen in specimens for name in specimen.attributes))
    # An attribute that is titled like a result gets a number.
    attribute_titles = make_unique([*identity, *results, *names])[len(identity) + len(results) :]
    attributes = {
        title: [specimen.attributes.get(name, "") for specimen in specimens]
        for title, name in zip(attribute_titles, names, strict=True)
    }
    columns = identity | attributes | results
    return encode_table(list(columns), zip(*columns.values(), strict=True))
