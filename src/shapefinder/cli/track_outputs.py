"""The outputs of `detect --track`, which are written as the frames come."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from shapefinder.cli.console import print_lines
from shapefinder.core.data.clip import Clip
from shapefinder.core.data.dataset import UNKNOWN_SHAPE, Dataset, Photo
from shapefinder.core.data.scale import Scale
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Specimen
from shapefinder.io.attributes.assignment import assign_attributes
from shapefinder.io.scales import ScaleTable
from shapefinder.workflows.clip_export import TrackExporter


def open_track_exporter(
    options: Namespace,
    clips: Sequence[Clip],
    scheme: Scheme,
    scales: Scale | ScaleTable | None,
    apply_ruler: Callable[[Dataset], Dataset] | None = None,
) -> TrackExporter:
    """Return the exporter of the outputs in `options`.

    A clip's attributes, and the scale that `apply_ruler` gives it, are those of its first frame. They are
    assigned here, so that a table that matches no clip fails before the long work.
    """
    photos = (
        Photo(
            frame.path or Path(frame.label),
            UNKNOWN_SHAPE,
            (Specimen(),),
            frame.frame,
            source=frame,
            clip=clip.name,
        )
        for clip in clips
        for frame in clip.frames[:1]
    )
    templates = Dataset(tuple(photos), scheme)
    templates = apply_ruler(templates) if apply_ruler else templates
    templates, notes = assign_attributes(templates, options.metadata, options.name_pattern)
    print_lines(*notes)
    return TrackExporter(options.output, scheme, options.format, scales, templates)
