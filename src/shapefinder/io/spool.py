"""Temporary storage beside an output, for writers whose memory must not grow with their input."""

import json
import weakref
from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

_MAX_MEMORY_BYTES = 2**22


def open_spool_file(output_path: Path) -> IO[bytes]:
    """Open a nameless file on the disk of `output_path`. The system's temporary directory may be in RAM."""
    directory = next(filter(Path.is_dir, output_path.absolute().parents))
    return SpooledTemporaryFile(_MAX_MEMORY_BYTES, dir=str(directory))


class Spool:
    """A list of JSON values on the disk of `output_path`, which is appended to and then read in order."""

    def __init__(self, output_path: Path) -> None:
        self._file = open_spool_file(output_path)
        weakref.finalize(self, self._file.close)

    def append(self, value: Any) -> None:
        """Store `value`. NaN is kept, and tuples become lists."""
        self._file.write(f"{json.dumps(value)}\n".encode())

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for line in self._file:
            yield json.loads(line)
