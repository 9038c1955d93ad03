"""Reading and writing annotations."""

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.errors import PathName
from shapefinder.io.scales import parse_scale
from shapefinder.workflows.export import run_export
from shapefinder.workflows.inputs import read_dataset

read_annotations = read_dataset


def read_landmarks(path: PathName) -> Array:
    """Return the (specimens, landmarks, 2) rows and columns in annotations, NaN where missing.

    No photo is needed.
    """
    return read_dataset(path, photos=False).stack_landmarks()


def write_annotations(
    dataset: Dataset,
    path: PathName,
    format: str | None = None,
    *,
    scale: str | None = None,
    frame_rate: float | None = None,
) -> list[str]:
    """Write all of a format's files, or none.

    Parameters
    ----------
    dataset : Dataset
    path : path
        The output file, whose extension selects the format, or a directory.
    format : str, optional
        The format to use instead, by name.
    scale : str, optional
        The length of a pixel, such as "0.031mm", instead of the specimens' scales.
    frame_rate : float, optional
        Frames a second, instead of the photos' times.

    Returns
    -------
    list of str
        Messages that say what was written and what was omitted.
    """
    scales = None if scale is None else parse_scale(scale)
    return run_to_completion(run_export(dataset, [path], format, scales, frame_rate))
