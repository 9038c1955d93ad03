"""Reads annotations from a file, a directory of files or a project."""

from dataclasses import replace
from pathlib import Path

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.parameters import Search
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.data.units import normalize_unit
from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.progress import run_to_completion
from shapefinder.io.annotations import read_annotations
from shapefinder.io.discovery import find_images
from shapefinder.io.errors import PathName
from shapefinder.project.dataset import build_dataset
from shapefinder.project.listing import open_directory
from shapefinder.project.record_files import PHOTOS_DIRECTORY
from shapefinder.project.store import SETTINGS_NAME, STORE_NAME, Project, find_project_root, is_merged


def read_dataset(
    path: PathName,
    images: PathName | None = None,
    *,
    photos: bool = True,
    y_up: bool | None = None,
    scale_unit: str | None = None,
    min_score: float | None = None,
    reviewed_only: bool = False,
) -> Dataset:
    """Read an annotation file, a directory of them, or a `shapefinder-project` directory.

    Parameters
    ----------
    path : path
        A photo directory that has a project stands for that project.
    images : path, optional
        The directory to search for the photos. By default, that of the annotations.
    photos : bool
        Whether to find each record's photo. Without that, records whose y axis points up get negative rows.
    y_up : bool, optional
        Whether y counts from the photo's bottom edge. By default the format and the photos decide.
    scale_unit : str, optional
        The unit of every scale that names none, such as a TPS file's SCALE.
    min_score : float, optional
        Omit unreviewed predictions with a lower score. By default 0.5 for a project, and 0 for a file.
    reviewed_only : bool
        Whether to omit all unreviewed predictions.
    """
    path = Path(path)
    notes: tuple[str, ...] = ()
    if not _is_project(path) and any((path / STORE_NAME / PHOTOS_DIRECTORY).glob("*.json")):
        # Annotation files beside a project are its old imports and exports.
        path = path / STORE_NAME
        notes = (f"Read the project {path}, and no annotation file beside it.",)
    if not _is_project(path):
        dataset = read_annotations(path, images, photos=photos, y_up=y_up, scale_unit=scale_unit)
        return _omit_predictions(dataset, min_score or 0, reviewed_only)
    min_score = Search.min_score if min_score is None else min_score
    dataset = _read_project(path.resolve(), images, photos, min_score, reviewed_only)

    def name_unit(specimen: Specimen) -> Specimen:
        is_unnamed = specimen.scale is not None and not specimen.unit
        return replace(specimen, unit=normalize_unit(scale_unit)) if scale_unit and is_unnamed else specimen

    return replace(dataset.map_specimens(name_unit), source=path, notes=(*notes, *dataset.notes))


def as_dataset(annotations: Dataset | PathName, *, photos: bool = True) -> Dataset:
    """Return `annotations` if it is a Dataset, and otherwise read it with `read_dataset`."""
    return annotations if isinstance(annotations, Dataset) else read_dataset(annotations, photos=photos)


def _is_project(path: Path) -> bool:
    return path.is_dir() and (
        path.resolve().name == STORE_NAME
        or ((path / SETTINGS_NAME).is_file() and (path / PHOTOS_DIRECTORY).is_dir())
    )


def _read_project(
    store: Path, images: PathName | None, needs_photos: bool, min_score: float, reviewed_only: bool
) -> Dataset:
    directory = store.parent if images is None else Path(images)
    project = Project(find_project_root(directory)) if is_merged(store) else Project(directory, store)
    if not find_images([directory]):
        if needs_photos:
            raise FileError(
                f"{store}: none of its photos is under {directory}: name their directory with --images"
            )
        return build_dataset(project, min_score=min_score, reviewed_only=reviewed_only, relink=False)
    listing = run_to_completion(open_directory(directory, project))
    dataset = build_dataset(project, listing.frames, min_score=min_score, reviewed_only=reviewed_only)
    return replace(dataset, notes=tuple(dict.fromkeys([*listing.messages, *dataset.notes])))


def _omit_predictions(dataset: Dataset, min_score: float, reviewed_only: bool) -> Dataset:
    def is_kept(specimen: Specimen) -> bool:
        is_likely = not reviewed_only and getattr(specimen, "score", 1.0) >= min_score
        return specimen.review is not ReviewStatus.UNREVIEWED or is_likely

    photos = (replace(photo, specimens=tuple(filter(is_kept, photo.specimens))) for photo in dataset.photos)
    return replace(dataset, photos=tuple(photos))
