"""Size limits on input. Each is checked before the memory is allocated."""

from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from shapefinder.core.runtime.errors import ShapefinderError

MAX_PIXELS = 400_000_000
"""Pixels in an image that is decoded whole."""
MAX_TILED_PIXELS = 100_000_000_000
"""Pixels in a TIFF or Zarr image that is read by tiles."""
MAX_MASK_PIXELS = 100_000_000
"""Pixels in a label image or a mask that is converted to outlines."""
MAX_FRAMES = 1_000_000
MAX_VERTICES = 100_000
"""Points in one outline, curve or set of landmarks."""
MAX_NAMED_LANDMARKS = 10_000
MAX_POINTS = 50_000_000
"""Landmarks in one file, missing ones included."""
MAX_COORDINATE = 1e9
MAX_ANNOTATION_BYTES = 500_000_000
MAX_ARCHIVE_BYTES = 1_000_000_000
"""Uncompressed size of a model file or a RoiSet.zip."""
MAX_ARCHIVE_MEMBERS = 200_000
MAX_MEMBER_BYTES = 20_000_000
"""Uncompressed size of a JSON file or a ROI in an archive."""


def check_limit(count: int, limit: int, item_name: str) -> None:
    """Raise ShapefinderError if `count` exceeds `limit`. `item_name` is the plural of what is counted."""
    if count > limit:
        raise ShapefinderError(f"{count:,} {item_name} are more than the limit of {limit:,}")


def check_archive(archive: ZipFile) -> None:
    """Raise ShapefinderError if `archive` exceeds the limits. `zipfile` never reads past a declared size."""
    members = archive.infolist()
    # `zipfile` decompresses only these two methods in bounded chunks.
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise ShapefinderError(
            "is a zip file with an unsupported compression method; expected deflate or none"
        )
    check_limit(len(members), MAX_ARCHIVE_MEMBERS, "files in the archive")
    check_limit(sum(member.file_size for member in members), MAX_ARCHIVE_BYTES, "unpacked bytes")
