"""Values that identify a file by its metadata or by its bytes."""

import hashlib
from pathlib import Path

from shapefinder.io.discovery import get_file_version

_HEAD_BYTES = 2**20
_SAMPLE_COUNT, _SAMPLE_BYTES = 64, 2**14
_DIGEST_LENGTH = 16


def read_file_identity(path: Path) -> tuple[int, ...]:
    """Return a file's version and inode, which tells apart files of one size and modification time."""
    return *get_file_version(path), path.stat().st_ino


def compute_file_fingerprint(path: Path) -> str:
    """Return a file's size, a digest of its first megabyte, and one of samples from all of it.

    Format version 1 stored only the first two parts, so a stored fingerprint matches if it is a prefix.
    The result is empty for a directory, such as a Zarr store.
    """
    if not path.is_file():
        return ""
    size, samples = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        head = hashlib.sha256(file.read(_HEAD_BYTES))
        for offset in range(_HEAD_BYTES, size, max(size // _SAMPLE_COUNT, _SAMPLE_BYTES)):
            file.seek(offset)
            samples.update(file.read(_SAMPLE_BYTES))
    return f"{size}-{head.hexdigest()[:_DIGEST_LENGTH]}-{samples.hexdigest()[:_DIGEST_LENGTH]}"
