"""`shapefinder scales`."""

from argparse import Namespace

from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.inference.rulers.ruler import Ruler
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.atomic import check_output_path
from shapefinder.io.images.frames import list_file_frames
from shapefinder.io.scales.ruler_readings import check_readings_path, write_readings
from shapefinder.workflows.rulers import run_file_ruler_reading, run_ruler_learning, run_ruler_scaling


def run(options: Namespace) -> None:
    """Read the ruler in the images and write the scales. Unreadable images fail the command after that."""
    for path in options.output:
        check_readings_path(path)
        check_output_path(path, [options.ruler.photo, *options.paths])
    ruler = learn_marked_ruler(options)
    batch = run_with_progress(run_file_ruler_reading(ruler, options.paths, options.channel, options.threads))
    print_lines(*batch.summary())
    for path in options.output:
        print_lines(write_readings(batch.readings, path))
    if batch.failures:
        raise ShapefinderError("\n".join(batch.failures))


def learn_marked_ruler(options: Namespace) -> Ruler:
    """Learn the ruler of `--ruler`, and print what it is, so that a mistyped length shows."""
    photo, marks, length, unit = options.ruler
    frame = list_file_frames(photo, photo.name, options.channel, default_channel=0)[0]
    ruler = run_with_progress(run_ruler_learning(frame, marks, length, unit))
    print_lines(f"{photo.name} has a {ruler.description}.")
    return ruler


def scale_by_ruler(ruler: Ruler, dataset: Dataset, options: Namespace) -> Dataset:
    """Return `dataset` with the scales that `ruler` gives, and print which photos got none."""
    dataset, batch = run_with_progress(run_ruler_scaling(ruler, dataset, options.threads))
    print_lines(*batch.summary(), *batch.failures)
    return dataset
