"""The report as one HTML page that needs no other file and runs no script."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from shapefinder.analysis.figures.export import list_figure_names, render_figures
from shapefinder.analysis.shape_report.methods import describe_methods
from shapefinder.analysis.shape_report.r_script import build_r_script
from shapefinder.analysis.shapes import ShapeAnalysis


def render_page(analysis: ShapeAnalysis) -> str:
    """Return the HTML report of `analysis`."""
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    methods, references = describe_methods(analysis)
    figures = {
        name: b64encode(render_figures(analysis, [name], "svg")).decode()
        for name in list_figure_names(analysis)
    }
    specimens = analysis.rows
    outliers = [
        {
            "id": analysis.ids[outlier.index],
            "image": specimens[outlier.index][0].label,
            "group": analysis.groups.levels[analysis.groups.codes[outlier.index]] if analysis.groups else "",
            "distance": outlier.distance,
            "point": _format_point(analysis, outlier.point_index),
        }
        for outlier in analysis.outliers
    ]
    return environment.get_template("page.html").render(
        analysis=analysis,
        source_name=analysis.dataset.source.name if analysis.dataset.source else "",
        groups=analysis.encode_groups(),
        figures=figures,
        outliers=outliers,
        methods=methods,
        references=references,
        r_script=build_r_script(analysis),
    )


def _format_point(analysis: ShapeAnalysis, point_index: int) -> str:
    """Return the point's number, with its name if it has one; nothing for a Fourier outline."""
    if analysis.settings.harmonics:
        return ""
    index = analysis.aligned.point_indices[point_index]
    return " ".join(dict.fromkeys([str(index + 1), *analysis.scheme.names[index : index + 1]]))
