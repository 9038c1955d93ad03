"""`shapefinder shapes`."""

from argparse import Namespace
from dataclasses import fields, replace
from functools import partial

from shapefinder.analysis.shape_report.writing import check_analysis_path, write_shape_analysis
from shapefinder.analysis.statistics.settings import ShapeSettings
from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.cli.outputs import read_scale_options
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.atomic import check_output_path
from shapefinder.io.attributes.assignment import assign_attributes
from shapefinder.io.attributes.name_pattern import count_directories
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.slider_table import read_slider_table
from shapefinder.workflows.analyse import evaluate_manual_specimens, run_analysis
from shapefinder.workflows.inputs import read_dataset


def run(options: Namespace) -> None:
    """Analyse the shapes, print the main results, and write each output."""
    for path in options.output:
        check_analysis_path(path)
    settings, scales = _build_settings(options), read_scale_options(options)
    needs_photos = bool(options.images or options.cross_validate or count_directories(options.name_pattern))
    read_annotations = partial(read_dataset, y_up=options.y_up, scale_unit=options.scale_unit)
    dataset = read_annotations(options.annotations, options.images, photos=needs_photos)
    repeats = [read_annotations(path, photos=False) for path in options.repeats]
    arching_series = [read_annotations(path, photos=False) for path in options.arching_series]
    dataset, attribute_notes = assign_attributes(dataset, options.metadata, options.name_pattern)
    dataset = replace(dataset, notes=(*dataset.notes, *attribute_notes))
    inputs = [path for other in (dataset, *repeats, *arching_series) for path in other.input_paths]
    for path in options.output:
        check_output_path(path, [*inputs, options.scales, options.sliders])

    analyse = partial(
        run_analysis, dataset, settings, scales=scales, repeats=repeats, arching_series=arching_series
    )
    # The first analysis is quick, and reports any mistake in the options before minutes of training.
    analysis = run_to_completion(analyse())
    if options.cross_validate:
        with add_path_to_errors(options.annotations):
            evaluation = run_with_progress(evaluate_manual_specimens(dataset))
        analysis = run_to_completion(analyse(evaluation=evaluation))
    print_lines(*analysis.summary())
    for path in options.output:
        write_shape_analysis(analysis, path, options.figure)
        print_lines(f"Wrote {path}")


def _build_settings(options: Namespace) -> ShapeSettings:
    values = {field.name: getattr(options, field.name) for field in fields(ShapeSettings)}
    values["sliders"] = read_slider_table(options.sliders) if options.sliders else ()
    values["group_by"], values["wireframe"] = tuple(options.group_by), tuple(options.wireframe)
    return ShapeSettings(**values)
