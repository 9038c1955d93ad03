"""Pascal VOC XML, as LabelImg writes it: one file of named boxes for each photo."""

import re
from xml.etree.ElementTree import Element

from shapefinder.core.data.dataset import Photo
from shapefinder.core.data.specimen import Specimen
from shapefinder.io.formats.annotation_file import AnnotationFile
from shapefinder.io.formats.coordinates import convert_xywh_to_box
from shapefinder.io.formats.exchange import ParsedAnnotations, validate_shape
from shapefinder.io.path_resolution import parse_stored_path

_FLAGS = ("difficult", "truncated", "occluded")


def is_pascal_voc(file: AnnotationFile) -> bool:
    """Return whether `file` has an <annotation> element."""
    return bool(re.search(r"<annotation[\s>]", file.text))


def read_pascal_voc(file: AnnotationFile) -> ParsedAnnotations:
    """Read the boxes of one photo. Flags that are set, such as `difficult`, become attributes."""
    root = file.parse_xml()
    photo = Photo(
        parse_stored_path(root.findtext("filename") or file.path.stem),
        validate_shape(root.findtext("size/height"), root.findtext("size/width")),
        tuple(map(_decode_object, root.findall("object"))),
    )
    image_directory = file.path.absolute().parent.with_name("JPEGImages") if file.path.parent.name else None
    is_voc_layout = image_directory is not None and image_directory.is_dir()
    return ParsedAnnotations([photo], image_directory=image_directory if is_voc_layout else None)


def _decode_object(element: Element) -> Specimen:
    left, top, right, bottom = (
        float(element.findtext(f"bndbox/{key}") or "nan") for key in ("xmin", "ymin", "xmax", "ymax")
    )
    return Specimen(
        box=convert_xywh_to_box(left, top, right - left, bottom - top),
        category=(element.findtext("name") or "").strip() or Specimen.category,
        attributes={flag: "1" for flag in _FLAGS if (element.findtext(flag) or "").strip() == "1"},
    )
