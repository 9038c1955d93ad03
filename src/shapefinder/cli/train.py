"""`shapefinder train`."""

from argparse import Namespace

from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.cli.inputs import read_training_dataset
from shapefinder.cli.options import build_parameters
from shapefinder.io.errors import add_path_to_errors
from shapefinder.io.serialization.model_file import load_model, save_model
from shapefinder.workflows.train import run_training


def run(options: Namespace) -> None:
    """Train a model and save it."""
    parameters = build_parameters(options)
    previous = load_model(options.previous) if options.previous else None
    dataset = read_training_dataset(options.annotations, options, [options.output], options.incomplete)
    with add_path_to_errors(options.annotations):
        model = run_with_progress(run_training(dataset, parameters, previous, options.channel))
    save_model(model, options.output)
    print_lines(model.summary(), f"Wrote {options.output}")
