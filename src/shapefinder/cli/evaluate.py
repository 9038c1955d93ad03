"""`shapefinder evaluate`."""

from argparse import Namespace

from shapefinder.analysis.report import check_report_path, write_report
from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.cli.inputs import read_training_dataset
from shapefinder.cli.options import build_parameters, build_search
from shapefinder.io.atomic import check_output_path
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.serialization.model_file import load_model
from shapefinder.workflows.evaluate import run_evaluation


def run(options: Namespace) -> None:
    """Evaluate, print the summary, and write each report."""
    parameters, search = build_parameters(options), build_search(options)
    for path in options.output:
        check_report_path(path)
        check_output_path(path, [options.model])
    model = load_model(options.model) if options.model else None
    steps = run_evaluation(
        read_training_dataset(options.annotations, options, options.output, options.incomplete),
        parameters,
        search,
        test=read_training_dataset(options.test, options, options.output) if options.test else None,
        model=model,
        folds=options.folds,
        learning_curve=options.learning_curve,
        channel=options.channel,
    )
    with add_path_to_errors(options.annotations):
        evaluation = run_with_progress(steps)
    print_lines(*evaluation.summary())
    for path in options.output:
        write_report(evaluation, path)
        print_lines(f"Wrote {path}")
