"""The output, scale and attribute options of `detect` and `convert`, validated before any long work."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.units import normalize_unit
from shapefinder.io.atomic import check_output_path
from shapefinder.io.attributes.assignment import assign_attributes
from shapefinder.io.attributes.name_pattern import check_name_pattern
from shapefinder.io.attributes.table import read_attribute_table
from shapefinder.io.scales import ScaleTable, parse_scale, read_scales
from shapefinder.workflows.export import run_export
from shapefinder.workflows.export_formats import get_export_format


def check_outputs(options: Namespace, inputs: Iterable[Path]) -> None:
    """Raise FileError for an output that has no format, cannot be written, or is one of `inputs`."""
    protected = [*inputs, options.scales, options.metadata]
    for path in options.output:
        check_output_path(path, protected, get_export_format(path, options.format).accepts_directory)


def check_attribute_options(options: Namespace) -> None:
    """Raise ShapefinderError if `--metadata` cannot be read or `--name-pattern` is not valid."""
    if options.metadata:
        read_attribute_table(options.metadata)
    if options.name_pattern:
        check_name_pattern(options.name_pattern)


def read_scale_options(options: Namespace) -> Scale | ScaleTable | None:
    """Return the value of `--scale` or `--scales`, with `--scale-unit` wherever it names no unit."""
    unit = normalize_unit(options.scale_unit or "")
    if options.scale is not None:
        scale = parse_scale(options.scale)
        return replace(scale, unit=scale.unit or unit)
    return read_scales(options.scales, unit) if options.scales else None


def write_outputs(dataset: Dataset, scales: Scale | ScaleTable | None, options: Namespace) -> None:
    """Assign the attributes, write each output, and print the messages of both steps."""
    dataset, attribute_notes = assign_attributes(dataset, options.metadata, options.name_pattern)
    print_lines(*attribute_notes)
    steps = run_export(dataset, options.output, options.format, scales, options.frame_rate)
    print_lines(*run_with_progress(steps, uses_kernels=False))
