"""`shapefinder convert`."""

from argparse import Namespace

from shapefinder.cli.console import print_lines
from shapefinder.cli.outputs import check_outputs, read_scale_options, write_outputs
from shapefinder.io.attributes.name_pattern import count_directories
from shapefinder.workflows.export_formats import get_export_format
from shapefinder.workflows.inputs import read_dataset


def run(options: Namespace) -> None:
    """Read annotations or a project, and write them in other formats."""
    check_outputs(options, [options.annotations])
    scales = read_scale_options(options)
    formats = [get_export_format(path, options.format) for path in options.output]
    needs_photos = any(
        [
            options.images,
            count_directories(options.name_pattern),
            *(output.needs_photo_shapes for output in formats),
        ]
    )
    dataset = read_dataset(
        options.annotations,
        options.images,
        photos=needs_photos,
        y_up=options.y_up,
        scale_unit=options.scale_unit,
        min_score=options.min_score,
        reviewed_only=options.reviewed_only,
    )
    print_lines(*(dataset.summary() if needs_photos else dataset.notes))
    write_outputs(dataset, scales, options)
