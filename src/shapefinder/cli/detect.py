"""`shapefinder detect`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TypeVar

from shapefinder.cli.console import print_lines, run_with_progress
from shapefinder.cli.options import build_search, build_tracking
from shapefinder.cli.outputs import check_attribute_options, check_outputs, read_scale_options, write_outputs
from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.parameters import Tracking
from shapefinder.core.data.scale import Scale
from shapefinder.core.models.model import Model
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Steps
from shapefinder.io.scales import ScaleTable
from shapefinder.io.serialization.model_file import load_model
from shapefinder.workflows.checkpoint import remove_checkpoint
from shapefinder.workflows.detect import Batch, run_file_detection

BatchType = TypeVar("BatchType", bound=Batch)
RulerFunction = Callable[[Dataset], Dataset]


def run(options: Namespace) -> None:
    """Search the images and write the results. Unreadable images fail the command only after that."""
    _check_settings(options)
    ruler_photos = [options.ruler.photo] if options.ruler else []
    check_outputs(options, [options.model, *options.paths, *ruler_photos])
    check_attribute_options(options)
    scales = read_scale_options(options)
    model = load_model(options.model)
    apply_ruler = None
    if options.ruler:
        from shapefinder.cli.scales import learn_marked_ruler, scale_by_ruler

        apply_ruler = partial(scale_by_ruler, learn_marked_ruler(options), options=options)
    first_output = options.output[0].resolve()
    journal = first_output.with_name(f"{first_output.name}.partial")
    batch = (_track_clips if options.track else _search_images)(model, options, scales, apply_ruler, journal)
    if batch.failures:
        raise ShapefinderError("\n".join(batch.failures))


def _check_settings(options: Namespace) -> None:
    """Raise ShapefinderError for a setting that is out of range, or that would have no effect."""
    build_search(options)
    build_tracking(options)
    if options.track and options.scheduler:
        raise ShapefinderError(
            "--track does not run on a cluster: omit --scheduler, and submit a job per clip"
        )
    for setting in fields(Tracking):
        if not options.track and getattr(options, setting.name) is not None:
            raise ShapefinderError(f"--{setting.name.replace('_', '-')} requires --track")


def _search_images(
    model: Model,
    options: Namespace,
    scales: Scale | ScaleTable | None,
    apply_ruler: RulerFunction | None,
    journal: Path,
) -> Batch:
    search = build_search(options)
    batch = _run_resumable(
        run_file_detection(
            model, options.paths, search, options.channel, options.threads, journal, options.scheduler
        )
    )
    if batch.dataset.photos:
        write_outputs(apply_ruler(batch.dataset) if apply_ruler else batch.dataset, scales, options)
        remove_checkpoint(journal)
    return batch


def _track_clips(
    model: Model,
    options: Namespace,
    scales: Scale | ScaleTable | None,
    apply_ruler: RulerFunction | None,
    journal: Path,
) -> Batch:
    from shapefinder.cli.track_outputs import open_track_exporter
    from shapefinder.workflows.track import find_clips, run_tracking

    clips, _, notes = find_clips(options.paths, options.channel, options.frame_rate)
    print_lines(*notes)
    settings = build_search(options), build_tracking(options)
    with open_track_exporter(options, clips, model.scheme, scales, apply_ruler) as exporter:
        batch = _run_resumable(
            run_tracking(model, clips, *settings, threads=options.threads, journal=journal, save=exporter.add)
        )
        print_lines(*run_with_progress(exporter.finish(), uses_kernels=False))
    remove_checkpoint(journal)
    return batch


def _run_resumable(steps: Steps[BatchType]) -> BatchType:
    """Run `steps` and print their summary."""
    try:
        batch = run_with_progress(steps)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("interrupted: run the same command again to resume") from None
    print_lines(*batch.summary())
    return batch
