"""Finding the image files in directories, and accounting for those that are skipped."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shapefinder.core.runtime.errors import FileError
from shapefinder.core.runtime.text import MAX_LISTED_ITEMS, format_count, format_truncated_list
from shapefinder.io.errors import PathName, add_path_to_errors

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
ZARR_SUFFIX = ".zarr"
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi")
IMAGE_SUFFIXES = (
    *JPEG_SUFFIXES,
    ".png",
    ".bmp",
    ".webp",
    ".heic",
    ".heif",
    ".hif",
    *TIFF_SUFFIXES,
    ZARR_SUFFIX,
    *VIDEO_SUFFIXES,
)
OVERLAY_SUFFIX, LABELS_SUFFIX = "_overlay", "_labels"
"""What exported images append to the stem of their photo."""
PROJECT_DIRECTORY_NAME = "shapefinder-project"
RAW_FORMAT_REASON = "camera raw; export as TIFF or JPEG"

_RAW_EXTENSIONS = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mrw nef nrw orf pef raf raw rw2 rwl sr2 srw x3f"
_UNSUPPORTED_FORMATS = {
    RAW_FORMAT_REASON: _RAW_EXTENSIONS,
    "unsupported video format; convert to MP4": "cine flv m2ts mkv mpeg mpg mts webm wmv",
    "microscopy format; export as OME-TIFF": (
        "bif czi dcm dicom dm3 dm4 dv ics ims lif lsm mrc mrxs nd2 ndpi nii nrrd oib oif oir qptiff scn stk "
        "svs vsi zvi"
    ),
    "unsupported image format; export as TIFF or PNG": (
        "apng avif dib emf eps exr fits gif hdr j2k jp2 jpx jxl jxr mpo pbm pcx pgm pict pnm ppm psb psd svg "
        "tga wmf xcf"
    ),
}
_SKIP_REASONS = {
    f".{extension}": reason
    for reason, extensions in _UNSUPPORTED_FORMATS.items()
    for extension in extensions.split()
}
_EXPORTED_IMAGE_STEM = re.compile(rf"((.+?)(?:_f\d+)?)(?:{OVERLAY_SUFFIX}|{LABELS_SUFFIX})")
_ZARR_METADATA_NAMES = ("zarr.json", ".zgroup", ".zarray")


@dataclass(frozen=True)
class ImageListing:
    """The outcome for every image-like file among some inputs.

    Attributes
    ----------
    images : list of Path
        The files to read, sorted and without duplicates.
    skipped : dict of Path to str
        The other image-like files, each with the reason for skipping it.
    """

    images: list[Path]
    skipped: dict[Path, str]

    def describe_skipped(self) -> list[str]:
        """Return a line for each reason, naming the files that were skipped for it."""
        names_by_reason = defaultdict(list)
        for path, reason in self.skipped.items():
            names_by_reason[reason].append(path.name)
        return [
            f"Skipped {format_count(len(names), 'file')} ({reason}): "
            f"{format_truncated_list(names, MAX_LISTED_ITEMS)}"
            for reason, names in names_by_reason.items()
        ]


def list_images(paths: Iterable[PathName]) -> ImageListing:
    """List the named files, and the images in the named directories and their subdirectories.

    Parameters
    ----------
    paths : iterable of str or path-like
        Files, which are taken whatever their extension, and directories.

    Returns
    -------
    ImageListing
        A subdirectory that cannot be listed appears among the images, so that reading it reports the error.
    """
    images: dict[Path, Path] = {}
    skipped: dict[Path, str] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise FileError(f"{path}: no such file or directory")
        listing = _list_directory(path) if is_directory(path) else ImageListing([path], {})
        skipped |= listing.skipped
        for image in listing.images:
            images.setdefault(image.resolve(), image)
    skipped = {path: reason for path, reason in skipped.items() if path.resolve() not in images}
    skipped |= _find_ome_companions(images)
    return ImageListing(sorted(set(images.values()) - skipped.keys()), dict(sorted(skipped.items())))


def find_images(paths: Iterable[PathName]) -> list[Path]:
    """Return the `images` of `list_images`."""
    return list_images(paths).images


def get_unsupported_reason(path: Path) -> str:
    """Return what kind of unsupported image or video the extension denotes; empty for any other."""
    return _SKIP_REASONS.get(path.suffix.lower(), "")


def get_image_stem(path: Path) -> str:
    """Return the file name without its image extension. Other dots are part of the stem."""
    return re.sub(r"(?i)\.ome$", "", path.stem) if path.suffix.lower() in IMAGE_SUFFIXES else path.name


def get_qualified_stem(path: Path) -> str:
    """Return the stem prefixed with the directory's name, as exports name photos that share a stem."""
    return f"{path.parent.name}_{get_image_stem(path)}"


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory other than a Zarr store, which counts as a file."""
    return path.is_dir() and not any((path / name).exists() for name in _ZARR_METADATA_NAMES)


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the pixels of the image at `path` may have changed.

    Rewriting a Zarr chunk, or one file of an OME-TIFF set, does not modify `path` itself, so all
    the image's files are examined.

    Returns
    -------
    tuple of int
        The number of files, their total size and the sum of their modification times in nanoseconds.
    """
    with add_path_to_errors(path):
        if path.is_dir():
            files = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
        else:
            files = [path, *filter(Path.exists, _list_ome_companions(path))]
        statuses = [file.stat() for file in files]
    total_size = sum(status.st_size for status in statuses)
    return len(statuses), total_size, sum(status.st_mtime_ns for status in statuses)


def walk_files(
    directory: Path, suffixes: tuple[str, ...], on_error: Callable[[OSError], object] | None = None
) -> Iterator[Path]:
    """Yield the files under `directory` in sorted order. A Zarr store counts as a `.zarr` file.

    Parameters
    ----------
    directory : Path
        Searched recursively, following links once. Hidden entries, such as macOS's `._a.jpg`, are ignored.
    suffixes : tuple of str
        Lower-case name endings, which match in any case.
    on_error : callable, optional
        Called with the error of each directory that cannot be listed.
    """
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, onerror=on_error, followlinks=True):
        real_parent = os.path.realpath(parent)
        is_store = parent != str(directory) and any(name in file_names for name in _ZARR_METADATA_NAMES)
        if real_parent in visited or is_store:
            subdirectories.clear()
            if is_store and ZARR_SUFFIX in suffixes:
                yield Path(parent)
            continue
        visited.add(real_parent)
        stores = [name for name in subdirectories if name.lower().endswith(ZARR_SUFFIX)]
        subdirectories[:] = sorted(name for name in {*subdirectories} - {*stores} if not name.startswith("."))
        for name in sorted(file_names + stores):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield Path(parent, name)


def _list_directory(directory: Path) -> ImageListing:
    errors: list[OSError] = []
    files = list(walk_files(directory, (*IMAGE_SUFFIXES, *_SKIP_REASONS), errors.append))
    skipped = {path: reason for path in files if (reason := get_unsupported_reason(path))}
    images = [path for path in files if path not in skipped]
    # Otherwise a second run would count every specimen twice.
    skipped |= dict.fromkeys(_find_exported_images(images), "overlay or label image of another photo")
    skipped |= dict.fromkeys(_find_live_photo_videos(images), "video of a Live Photo")
    unreadable_directories = [Path(error.filename) for error in errors]
    return ImageListing([path for path in images if path not in skipped] + unreadable_directories, skipped)


def _find_live_photo_videos(images: Sequence[Path]) -> list[Path]:
    """Return the MOV files that have the name of a JPEG or HEIC photo, as phones write them."""
    videos = [path for path in images if path.suffix.lower() == ".mov"]
    photo_suffixes = (*JPEG_SUFFIXES, ".heic") if videos else ()
    stems = {path.with_suffix("") for path in images if path.suffix.lower() in photo_suffixes}
    return [path for path in videos if path.with_suffix("") in stems]


def _find_exported_images(images: Sequence[Path]) -> Iterator[Path]:
    """Yield those of `images` that are named as the overlay or label image of another one."""
    stem_counts = Counter(get_qualified_stem(image.absolute()) for image in images)
    numbered_stems = (
        f"{stem}_{number}" for stem, count in stem_counts.items() for number in range(2, count + 1)
    )
    photo_stems = {*map(get_image_stem, images), *stem_counts, *numbered_stems}
    for image in images:
        match = _EXPORTED_IMAGE_STEM.fullmatch(image.stem)
        if match and photo_stems.intersection(match.groups()):
            yield image


def _find_ome_companions(images: Mapping[Path, Path]) -> dict[Path, str]:
    """Return the files whose planes are read through another file. `images` is keyed by resolved path."""
    reasons: dict[Path, str] = {}
    for resolved_path, path in sorted(images.items()):
        if path not in reasons:
            for companion in _list_ome_companions(resolved_path) & images.keys():
                reasons[images[companion]] = f"part of an OME-TIFF set that is read through {path.name}"
    return reasons


def _list_ome_companions(path: Path) -> set[Path]:
    if path.suffix.lower() in TIFF_SUFFIXES and path.stem.lower().endswith(".ome"):
        from shapefinder.io.images.readers.tiff_metadata import list_companion_files

        # A damaged file is reported when its pixels are read.
        with suppress(FileError), add_path_to_errors(path, "is damaged"):
            return list_companion_files(path)
    return set()
