"""Temporary files beside an output, and the removal of those that a killed process left."""

import os
import platform
import re
import secrets
import time
import zlib
from contextlib import suppress
from pathlib import Path

_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}(?:-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9}))?\.part")
_MAX_AGE_SECONDS = 24 * 60 * 60
"""After this time a temporary file is abandoned, even if its process cannot be checked."""


def make_temporary_path(directory: Path) -> Path:
    """Return an unused hidden path in `directory`, whose name identifies this host and process."""
    return directory / f".{secrets.token_hex(8)}-{_get_host_id()}-{os.getpid()}.part"


def remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files in `directory` whose process has ended."""
    for path in directory.glob(".*.part"):
        if match := _TEMPORARY_NAME.fullmatch(path.name):
            # Another process may delete the file first, or another user may own it.
            with suppress(OSError):
                if _has_process_ended(match) or time.time() - path.stat().st_mtime > _MAX_AGE_SECONDS:
                    path.unlink()


def _has_process_ended(name_match: re.Match[str]) -> bool:
    import psutil

    return name_match["host"] == _get_host_id() and not psutil.pid_exists(int(name_match["pid"]))


def _get_host_id() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"
