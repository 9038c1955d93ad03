"""The annotations that `train` and `evaluate` read."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from shapefinder.cli.console import print_lines
from shapefinder.core.data.dataset import Dataset
from shapefinder.io.atomic import check_output_path
from shapefinder.workflows.inputs import read_dataset


def read_training_dataset(
    path: Path, options: Namespace, outputs: Iterable[Path], incomplete: Sequence[str] = ()
) -> Dataset:
    """Read annotations and print their summary.

    Parameters
    ----------
    path : Path
    options : Namespace
    outputs : iterable of Path
        None of these may be one of the annotation files or photos.
    incomplete : sequence of str
        Glob patterns of the names of photos that have unannotated objects.
    """
    dataset = read_dataset(path, options.images, y_up=options.y_up, scale_unit=options.scale_unit)
    for output in outputs:
        check_output_path(output, dataset.input_paths)
    for pattern in incomplete:
        dataset = _mark_incomplete(dataset, pattern)
    print_lines(*dataset.summary())
    return dataset


def _mark_incomplete(dataset: Dataset, pattern: str) -> Dataset:
    matching = {
        photo for photo in dataset.photos if fnmatchcase(photo.path.name.casefold(), pattern.casefold())
    }
    if not matching:
        raise dataset.make_error(f"none of its photos matches --incomplete {pattern!r}")
    photos = tuple(replace(photo, complete=False) if photo in matching else photo for photo in dataset.photos)
    return replace(dataset, photos=photos)
