"""The table of file formats, and the choice of a reader or writer for a path."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.specimen import ReviewStatus
from shapefinder.core.runtime.errors import FileError, ShapefinderError
from shapefinder.core.runtime.text import format_count, format_truncated_list
from shapefinder.io.discovery import PROJECT_DIRECTORY_NAME, is_directory, walk_files
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.formats import (
    coco,
    cvat,
    deeplabcut,
    dlib,
    fiji,
    geojson,
    imagej,
    imagej_writer,
    label_image,
    labelme,
    landmark_table,
    morphoj,
    napari_csv,
    nts,
    overlay,
    pascal_voc,
    results_table,
    results_table_writer,
    sleap,
    slicer,
    stereomorph,
    tps,
    tps_writer,
    via,
    yolo,
)
from shapefinder.io.formats.annotation_file import SPREADSHEET_SUFFIXES, AnnotationFile, read_worksheets
from shapefinder.io.formats.exchange import Export, ParsedAnnotations, concatenate_annotations, unify_schemes
from shapefinder.io.formats.metadata import SIDECAR_SUFFIX

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *SPREADSHEET_SUFFIXES)
_LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")


@dataclass(frozen=True)
class Reader:
    """How a format is recognised and read.

    Attributes
    ----------
    suffixes : tuple of str
        The extensions of its files.
    matches : callable
        Tests whether a file with such an extension is in this format.
    read : callable
        Parses a file.
    default_suffixes : tuple of str
        The extensions for which it is tried, and reports the error, if no format matches.
    """

    suffixes: tuple[str, ...]
    matches: Callable[[AnnotationFile], bool]
    read: Callable[[AnnotationFile], ParsedAnnotations]
    default_suffixes: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileFormat:
    """A format that is read, written or both.

    Attributes
    ----------
    name : str
        The value of `--format`.
    title : str
        The name in menus and messages.
    reader : Reader or None
        None if it is not read, or is read as another format.
    write : callable or None
        Encodes a data set whose specimens have IDs, given the absolute output path.
    suffixes : tuple of str
        The extensions of its outputs.
    accepts_directory : bool
        Whether the output may be a directory of files for each photo.
    needs_photo_shapes : bool
        Whether writing needs the photos' sizes.
    marks_interpolated : bool
        Whether it can tell an interpolated position from an observed one. Other formats omit those.
    """

    name: str
    title: str
    reader: Reader | None = None
    write: Callable[[Dataset, Path], Export] | None = None
    suffixes: tuple[str, ...] = ()
    accepts_directory: bool = False
    needs_photo_shapes: bool = True
    marks_interpolated: bool = False


# An extension selects the first format that writes it, and a file gets the first reader that matches it.
FORMATS = (
    FileFormat(
        "tps",
        "TPS, as on the photos",
        Reader((".tps", ".txt"), tps.is_tps, tps.read_tps),
        tps_writer.write_tps,
        (".tps",),
    ),
    FileFormat(
        "geomorph",
        "TPS for geomorph, facing one way",
        None,
        tps_writer.write_geomorph,
        (".tps",),
        needs_photo_shapes=False,
    ),
    FileFormat(
        "morphoj",
        "MorphoJ text, facing one way",
        Reader(_TABLE_SUFFIXES, morphoj.is_morphoj_export, morphoj.read_morphoj, (".txt",)),
        morphoj.write_morphoj,
        (".txt",),
        needs_photo_shapes=False,
    ),
    FileFormat(
        "table",
        "Table of measurements",
        Reader(_TABLE_SUFFIXES, results_table.is_results_table, results_table.read_results_table),
        results_table_writer.write_results_table,
        (".csv",),
        marks_interpolated=True,
    ),
    FileFormat(
        "coco",
        "COCO",
        Reader((".json",), coco.is_coco, coco.read_coco, (".json",)),
        coco.write_coco,
        (".json",),
        marks_interpolated=True,
    ),
    FileFormat(
        "imagej",
        "ImageJ RoiSet",
        Reader((".roi", ".zip"), imagej.is_imagej, imagej.read_imagej, (".zip",)),
        imagej_writer.write_imagej,
        (".zip",),
        accepts_directory=True,
    ),
    FileFormat(
        "overlay",
        "Overlay images",
        None,
        overlay.write_overlays,
        (".jpg", ".jpeg", ".png"),
        accepts_directory=True,
        marks_interpolated=True,
    ),
    FileFormat(
        "labels",
        "Label images",
        Reader(
            _LABEL_SUFFIXES, label_image.is_named_as_labels, label_image.read_label_image, _LABEL_SUFFIXES
        ),
        label_image.write_label_images,
        (".tif", ".tiff", ".png"),
        accepts_directory=True,
    ),
    FileFormat(
        "napari",
        "napari CSV",
        Reader(_TABLE_SUFFIXES, napari_csv.is_napari_csv, napari_csv.read_napari_csv),
        napari_csv.write_napari_csv,
        (".csv",),
        accepts_directory=True,
    ),
    FileFormat(
        "deeplabcut",
        "DeepLabCut CSV",
        Reader(_TABLE_SUFFIXES, deeplabcut.is_deeplabcut, deeplabcut.read_deeplabcut),
        deeplabcut.write_deeplabcut,
        (".csv",),
    ),
    FileFormat(
        "yolo",
        "YOLO data set",
        Reader((".txt",), yolo.is_yolo_labels, yolo.read_yolo_labels),
        yolo.write_yolo,
        yolo.CONFIG_SUFFIXES,
        accepts_directory=True,
    ),
    FileFormat("labelme", "labelme", Reader((".json",), labelme.is_labelme, labelme.read_labelme)),
    FileFormat("via", "VIA", Reader((".json",), via.is_via, via.read_via)),
    FileFormat(
        "geojson",
        "GeoJSON",
        Reader((".geojson", ".json"), geojson.is_geojson, geojson.read_geojson, (".geojson",)),
    ),
    FileFormat(
        "slicer",
        "3D Slicer markups",
        Reader((".json", ".fcsv"), slicer.is_slicer_markups, slicer.read_slicer_markups, (".fcsv",)),
    ),
    FileFormat("dlib", "dlib XML", Reader((".xml",), dlib.is_dlib, dlib.read_dlib, (".xml",))),
    FileFormat("cvat", "CVAT XML", Reader((".xml",), cvat.is_cvat, cvat.read_cvat)),
    FileFormat("voc", "Pascal VOC", Reader((".xml",), pascal_voc.is_pascal_voc, pascal_voc.read_pascal_voc)),
    FileFormat(
        "stereomorph",
        "StereoMorph",
        Reader((".txt",), stereomorph.is_stereomorph, stereomorph.read_stereomorph),
    ),
    FileFormat("nts", "NTS", Reader((".nts",), lambda _: True, nts.read_nts)),
    FileFormat("sleap", "SLEAP CSV", Reader(_TABLE_SUFFIXES, sleap.is_sleap, sleap.read_sleap)),
    FileFormat("fiji", "Fiji Results", Reader(_TABLE_SUFFIXES, fiji.is_fiji_results, fiji.read_fiji_results)),
    FileFormat(
        "landmarks",
        "landmark table",
        Reader(
            _TABLE_SUFFIXES,
            landmark_table.is_landmark_table,
            landmark_table.read_landmark_table,
            (".csv", ".tsv", *SPREADSHEET_SUFFIXES),
        ),
    ),
    FileFormat("xy", "XY coordinates", Reader((".txt",), fiji.is_xy_coordinates, fiji.read_xy_coordinates)),
)

OUTPUT_FORMATS = tuple(file_format for file_format in FORMATS if file_format.write)
_READERS = {file_format: file_format.reader for file_format in FORMATS if file_format.reader}
INPUT_SUFFIXES = (
    *dict.fromkeys(suffix for reader in _READERS.values() for suffix in reader.suffixes),
    *yolo.CONFIG_SUFFIXES,
)

# A directory is read in one format: the first that it holds, of these and then of the exchange formats.
_PROGRAM_FORMATS = (
    *("labelme", "imagej", "stereomorph", "deeplabcut", "tps", "yolo", "voc", "geojson", "slicer", "napari"),
    *("xy", "nts", "labels"),
)
_EXCHANGE_FORMATS = ("coco", "cvat", "via", "dlib", "sleap", "fiji", "morphoj", "table", "landmarks")


def get_output_format(
    path: PathName, name: str | None = None, formats: Sequence[FileFormat] = OUTPUT_FORMATS
) -> FileFormat:
    """Return the one of `formats` called `name`, or else the one that the extension of `path` selects.

    Call it before long work: it raises if `path` does not suit the format.
    """
    suffix = "" if Path(path).is_dir() else Path(path).suffix.lower()
    candidates = [file_format for file_format in formats if name in (None, file_format.name)]
    if not candidates:
        names = ", ".join(file_format.name for file_format in formats)
        raise FileError(f"{path}: the format {name!r} is not one of {names}")
    for file_format in candidates:
        if suffix in file_format.suffixes or (name and not suffix and file_format.accepts_directory):
            return file_format
    suffixes = ", ".join(
        dict.fromkeys(suffix for file_format in candidates for suffix in file_format.suffixes)
    )
    raise FileError(
        f"{path}: {f'for {name}, ' if name else ''}the output must be a file ending in {suffixes}"
    )


def parse_annotation_files(source: Path) -> dict[Path, ParsedAnnotations]:
    """Parse an annotation file, or those in a directory and its subdirectories.

    Returns
    -------
    dict
        The content of each file that was read, all with the same scheme. The first one's notes name the
        files that were skipped.
    """
    if not source.exists():
        raise FileError(f"{source}: no such file or directory")
    with add_path_to_errors(source):
        if is_directory(source):
            # Beside a project, a COCO file or a table is likely an outdated export of it.
            has_project = (source / PROJECT_DIRECTORY_NAME).is_dir()
            parsed = _parse_directory(
                source, (*_PROGRAM_FORMATS, *(() if has_project else _EXCHANGE_FORMATS))
            )
        elif source.suffix.lower() in yolo.CONFIG_SUFFIXES:
            parsed = _parse_directory(yolo.get_dataset_directory(source), ["yolo"])
        elif source.suffix.lower() in INPUT_SUFFIXES:
            parsed = {source: _parse_file(source, _detect_formats(source))}
        else:
            raise FileError(f"{source}: is not an annotation file: those end in {', '.join(INPUT_SUFFIXES)}")
        return dict(zip(parsed, unify_schemes(list(parsed.values())), strict=True))


def _detect_formats(path: Path) -> list[tuple[AnnotationFile, FileFormat]]:
    """Return the file, or each of its worksheets, with its format; only those that match a format."""
    suffix = path.suffix.lower()
    with add_path_to_errors(path, "is not a valid spreadsheet"):
        files = read_worksheets(path) if suffix in SPREADSHEET_SUFFIXES else [AnnotationFile(path)]
    matches = []
    for file in files:
        for file_format, reader in _READERS.items():
            # A file that is empty, too large or not text is in no text format. Its default reader says why.
            with add_path_to_errors(path), suppress(ShapefinderError):
                if suffix in reader.suffixes and reader.matches(file):
                    matches.append((file, file_format))
                    break
    return matches


def _parse_file(path: Path, matches: Sequence[tuple[AnnotationFile, FileFormat]]) -> ParsedAnnotations:
    suffix = path.suffix.lower()
    if not matches:
        default_format = next(key for key, reader in _READERS.items() if suffix in reader.default_suffixes)
        matches = [
            (
                AnnotationFile(path, worksheet_text="" if suffix in SPREADSHEET_SUFFIXES else None),
                default_format,
            )
        ]
    parts: list[ParsedAnnotations] = []
    skipped_names = []
    for file, file_format in matches:
        location = f"{path}: worksheet {file.worksheet_name}" if file.worksheet_name else path
        with add_path_to_errors(location, f"is not a valid {file_format.title.partition(',')[0]} file"):
            part = _READERS[file_format].read(file)
        if not parts or (file_format, part.y_up) == (matches[0][1], parts[0].y_up):
            parts.append(part)
        else:
            skipped_names.append(file.worksheet_name)
    annotations = concatenate_annotations(parts)
    if skipped_names:
        note = (
            f"{path.name}: skipped the worksheets in another format: {format_truncated_list(skipped_names)}"
        )
        annotations = replace(annotations, notes=(*annotations.notes, note))
    return annotations


def _parse_directory(directory: Path, format_names: Sequence[str]) -> dict[Path, ParsedAnnotations]:
    """Parse the files of the first format that has manual annotations, or else of the first format."""
    paths = [
        path
        for path in walk_files(directory, INPUT_SUFFIXES)
        if not path.name.endswith(SIDECAR_SUFFIX)
        and PROJECT_DIRECTORY_NAME not in path.relative_to(directory).parts
    ]
    matches = {}
    for path in paths:
        # A spreadsheet that cannot be opened is more likely a lock file or a lab's notes than annotations.
        with suppress(*([FileError] if path.suffix.lower() in SPREADSHEET_SUFFIXES else [])):
            matches[path] = _detect_formats(path)
    groups = [
        [path for path in matches if matches[path] and matches[path][0][1].name == name]
        for name in format_names
    ]
    groups = list(filter(None, groups))
    if not groups and "labels" in format_names:
        groups = list(filter(None, [[path for path in paths if path.suffix.lower() in _LABEL_SUFFIXES]]))
    if not groups:
        raise FileError(
            f"{directory}: holds no annotation file of a known format: name the annotation file itself"
        )

    selected: dict[Path, ParsedAnnotations] = {}
    for group in groups:
        parsed = {path: _parse_file(path, matches[path]) for path in group}
        originals = {path: annotations for path, annotations in parsed.items() if not annotations.is_derived}
        reviews = {
            specimen.review for annotations in originals.values() for specimen in annotations.list_specimens()
        }
        if reviews - {ReviewStatus.UNREVIEWED}:
            selected = originals
            break
        selected = selected or originals or parsed

    skipped_paths = [
        path.relative_to(directory).as_posix() for group in groups for path in group if path not in selected
    ]
    if (directory / PROJECT_DIRECTORY_NAME).is_dir():
        skipped_paths.insert(0, PROJECT_DIRECTORY_NAME)
    if skipped_paths:
        first_path, first = next(iter(selected.items()))
        note = (
            f"Skipped {format_count(len(skipped_paths), 'annotation file')} in another format, or derived "
            f"from other annotations: {format_truncated_list(skipped_paths)}. Name a file to read it."
        )
        selected[first_path] = replace(first, notes=(*first.notes, note))
    return selected
