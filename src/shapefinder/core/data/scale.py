"""The physical length of a pixel, and the precedence among its sources."""

from dataclasses import dataclass, field, replace
from enum import StrEnum


class ScaleSource(StrEnum):
    """Where a scale came from."""

    OPTION = "option"
    """Given for one run, as with `--scale` or `--scales`."""
    PHOTO = "photo"
    """Entered for one photo of a project."""
    RULER = "ruler"
    """Measured on a ruler or scale bar in the photo."""
    ANNOTATION = "annotation"
    """Stored with the specimen in an annotation file."""
    PROJECT = "project"
    """The project's default for photos that have no scale."""
    METADATA = "metadata"
    """Stated by the image file or the napari layer."""


@dataclass(frozen=True)
class Scale:
    """The length of a pixel.

    Attributes
    ----------
    size : float
        The length in `unit`.
    unit : str
        Empty if the source names no unit.
    source : ScaleSource or None
        The scale's origin, if known. It does not affect equality.
    """

    size: float
    unit: str = ""
    source: ScaleSource | None = field(default=None, compare=False)


def resolve_scale(
    *,
    option: Scale | None = None,
    photo: Scale | None = None,
    specimen: Scale | None = None,
    project: Scale | None = None,
    metadata: Scale | None = None,
) -> Scale | None:
    """Return the scale that applies to a specimen, with its `source` set.

    The first argument that is not None applies, in the order of the signature. A `specimen` scale
    that was copied from image metadata ranks as `metadata`.

    Parameters
    ----------
    option : Scale, optional
        The scale given for this run.
    photo : Scale, optional
        The scale that a project stores for the specimen's photo.
    specimen : Scale, optional
        The specimen's own scale.
    project : Scale, optional
        The project's default scale.
    metadata : Scale, optional
        The scale in the image's metadata.
    """
    if specimen is not None and specimen.source is ScaleSource.METADATA:
        specimen, metadata = None, metadata or specimen
    candidates = (
        (option, ScaleSource.OPTION),
        (photo, ScaleSource.PHOTO),
        (specimen, ScaleSource.ANNOTATION),
        (project, ScaleSource.PROJECT),
        (metadata, ScaleSource.METADATA),
    )
    for scale, source in candidates:
        if scale is not None:
            return replace(scale, source=scale.source or source)
    return None
