"""Atomic writes that never lose an input, an earlier result or a file that a user made or edited."""

import logging
import os
import shutil
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from pathlib import Path

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.errors import PathName, add_path_to_errors
from shapefinder.io.output_ledger import compute_file_digest, record_outputs, select_recorded_outputs
from shapefinder.io.temporary_files import make_temporary_path, remove_abandoned_files

BACKUP_SUFFIX = ".bak"
"""No reader takes this extension, so a backup is never read as a second photo or annotation file."""

_RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.2, 0.5)
_COPY_CHUNK_BYTES = 2**20

_FileIdentity = tuple[int, int, str]

logger = logging.getLogger(__name__)


def write_files(
    files: Iterable[tuple[PathName, bytes | Iterable[bytes]]],
    inputs: Iterable[Path] = (),
    *,
    backup: bool = True,
) -> list[Path]:
    """Write several files, creating directories as needed.

    No file is replaced until all are on the disk. Only one content is held in memory at a time.

    Parameters
    ----------
    files : iterable of (path, content)
        The content is bytes, or an iterable of chunks of them.
    inputs : iterable of Path
        Files that must not be replaced.
    backup : bool
        An existing file that is not our own unedited output is kept as `NAME.bak`, and a warning is
        logged. False is for files that only this program writes, and costs no hashing.

    Returns
    -------
    list of Path
        The resolved paths that were written.

    Raises
    ------
    FileError
        If a path is one of `inputs` or cannot be written.
    """
    protected_inputs = _get_identities(inputs)
    temporary_paths: dict[Path, Path] = {}
    digests: dict[Path, bytes] = {}
    directories: set[Path] = set()
    try:
        for path, content in files:
            with add_path_to_errors(path):
                target = Path(path).resolve()
                _check_target(target, protected_inputs)
                if target.parent not in directories:
                    directories.add(target.parent)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    (remove_abandoned_files if backup else _remove_abandoned_files_once)(target.parent)
                if target in temporary_paths:
                    raise ShapefinderError("is the name of two outputs, so one would replace the other")
                temporary_paths[target] = make_temporary_path(target.parent)
                chunks = [content] if isinstance(content, bytes) else content
                _write_temporary_file(temporary_paths[target], chunks, target)
                if backup:
                    digests[target] = compute_file_digest(temporary_paths[target])
        for target in _find_foreign_files(digests):
            _back_up_file(target)
        for target, temporary_path in temporary_paths.items():
            with add_path_to_errors(target):
                _replace_with_retries(temporary_path, target)
        if digests:
            record_outputs(digests)
    finally:
        for temporary_path in temporary_paths.values():
            with suppress(OSError):
                temporary_path.unlink()
    return list(temporary_paths)


def write_bytes(path: PathName, content: bytes, *, backup: bool = True) -> None:
    """Write one file as `write_files` does."""
    write_files([(path, content)], backup=backup)


def write_text(path: PathName, text: str, *, backup: bool = True) -> None:
    """Write one UTF-8 file. Undecodable bytes of a file name become escapes that JSON reads back."""
    write_bytes(path, text.encode(errors="backslashreplace"), backup=backup)


def check_output_path(path: Path, inputs: Iterable[Path | None] = (), allow_directory: bool = False) -> None:
    """Raise FileError, before a long computation, for a path that `write_files` would reject after it.

    Parameters
    ----------
    path : Path
    inputs : iterable of Path or None
        Files that must not be replaced.
    allow_directory : bool
        `path` may be an existing directory, into which the outputs go.
    """
    with add_path_to_errors(path):
        target = path.resolve()
        if not (allow_directory and target.is_dir()):
            _check_target(target, _get_identities(filter(None, inputs)))
        directory = target if target.is_dir() else next(filter(Path.exists, target.parents), target.parent)
        if not is_directory_writable(directory):
            raise ShapefinderError(f"cannot be written, as {directory} is not a writable directory")


def is_directory_writable(directory: Path) -> bool:
    """Return whether a file can be created in the existing `directory`, by one attempt to create one.

    On Windows `os.access` ignores access control lists, and `tempfile`, which relies on it, retries
    without end where they deny writing (CPython gh-66305).
    """
    probe_path = make_temporary_path(directory)
    try:
        probe_path.open("xb").close()
    except OSError:
        return False
    with suppress(OSError):
        probe_path.unlink()
    return True


@lru_cache(maxsize=64)
def _remove_abandoned_files_once(directory: Path) -> None:
    """Frequent writes, as to a checkpoint, must not list their directory each time."""
    remove_abandoned_files(directory)


def _check_target(target: Path, protected_inputs: Collection[_FileIdentity]) -> None:
    if not target.exists():
        return
    if not target.is_file():
        raise ShapefinderError("is a directory or a device, not a file")
    if _get_identity(target) in protected_inputs:
        raise ShapefinderError("is one of the inputs, and would be overwritten: choose another name")
    try:
        # Only opening the file reveals that a spreadsheet on Windows has locked it.
        target.open("r+b").close()
    except PermissionError:
        raise ShapefinderError("is read-only, or open in another program") from None


def _get_identities(paths: Iterable[Path]) -> set[_FileIdentity]:
    return {_get_identity(path.resolve()) for path in set(paths) if path.exists()}


def _get_identity(path: Path) -> _FileIdentity:
    """Equal for all spellings on a case-insensitive disk. The name covers drives without inode numbers."""
    status = path.stat()
    return status.st_dev, status.st_ino, path.name.casefold()


def _write_temporary_file(temporary_path: Path, chunks: Iterable[bytes], target: Path) -> None:
    with temporary_path.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
    # There may be no earlier file, and memory cards and network drives may have no permission bits.
    with suppress(OSError):
        shutil.copymode(target, temporary_path)


def _find_foreign_files(new_digests: Mapping[Path, bytes]) -> list[Path]:
    """Return the existing targets whose content would be lost and is not our own unedited output."""
    old_digests = {}
    for target, new_digest in new_digests.items():
        with add_path_to_errors(target):
            if (
                target.exists()
                and target.stat().st_size
                and (digest := compute_file_digest(target)) != new_digest
            ):
                old_digests[target] = digest
    recorded_outputs = select_recorded_outputs(old_digests) if old_digests else set()
    return [target for target in old_digests if target not in recorded_outputs]


def _back_up_file(target: Path) -> None:
    """Copy `target` to the first unused backup name. It stays in place in case a later step fails."""
    names = (f"{target.name}{f'.{number}' if number > 1 else ''}{BACKUP_SUFFIX}" for number in count(1))
    backup_path = next(path for path in map(target.with_name, names) if not os.path.lexists(path))
    temporary_path = make_temporary_path(target.parent)
    try:
        with add_path_to_errors(backup_path):
            with target.open("rb") as file:
                _write_temporary_file(
                    temporary_path, iter(partial(file.read, _COPY_CHUNK_BYTES), b""), target
                )
            with suppress(OSError):
                shutil.copystat(target, temporary_path)
            _replace_with_retries(temporary_path, backup_path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    logger.warning(
        "%s already existed and was not an unedited output: it is kept as %s.", target, backup_path.name
    )


def _replace_with_retries(temporary_path: Path, target: Path) -> None:
    """Windows denies the rename while a virus scanner or another process reads either file."""
    for delay in _RETRY_DELAYS_SECONDS:
        with suppress(PermissionError):
            temporary_path.replace(target)
            return
        time.sleep(delay)
    temporary_path.replace(target)
