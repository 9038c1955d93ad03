"""The kinematics of tracks."""

from shapefinder.analysis.tracks import kinematics
from shapefinder.analysis.tracks.motion import TrackMotion
from shapefinder.core.data.dataset import Dataset
from shapefinder.io.errors import PathName
from shapefinder.io.scales import parse_scale
from shapefinder.workflows.frame_times import resolve_dataset_times
from shapefinder.workflows.inputs import as_dataset
from shapefinder.workflows.scales import resolve_dataset_scales


def measure_tracks(
    annotations: Dataset | PathName, *, scale: str | None = None, frame_rate: float | None = None
) -> list[TrackMotion]:
    """Measure the position, speed, heading and bending of each tracked animal in each frame.

    Parameters
    ----------
    annotations : Dataset or path
        The result of `track`, or a COCO file, table or project that has tracks.
    scale : str, optional
        The length of a pixel, such as "0.031mm". By default, that of the specimens or their images.
    frame_rate : float, optional
        Frames a second. By default, the times that the annotations or their clips state.

    Returns
    -------
    list of TrackMotion
        In the order of their clips and numbers. `summarize` gives a track's distance, speeds and tail beat.
    """
    dataset, _ = resolve_dataset_scales(
        as_dataset(annotations), None if scale is None else parse_scale(scale)
    )
    if not dataset.has_tracks:
        raise dataset.make_error("holds no tracks")
    return kinematics.measure_tracks(resolve_dataset_times(dataset, frame_rate))
