"""The per-user record of written outputs, which tells our own unedited files from all others."""

import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs

_LOCK_TIMEOUT_SECONDS = 5

logger = logging.getLogger(__name__)


def get_ledger_path() -> Path:
    """Return the path of the SQLite database, which may not exist yet. Deleting it is harmless."""
    return platformdirs.user_cache_path("shapefinder", appauthor=False) / "outputs.sqlite"


def compute_file_digest(path: Path) -> bytes:
    """Return the SHA-256 digest of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def select_recorded_outputs(digests: Mapping[Path, bytes]) -> set[Path]:
    """Return those resolved paths in `digests` whose digest is that of the last output written there."""
    with _suppress_ledger_errors(), _open_ledger() as ledger:
        query = "SELECT 1 FROM outputs WHERE path_digest = ? AND content_digest = ?"
        return {
            path
            for path, digest in digests.items()
            if ledger.execute(query, (_hash_path(path), digest)).fetchone()
        }
    return set()


def record_outputs(digests: Mapping[Path, bytes]) -> None:
    """Record the SHA-256 digest of the content that was written to each resolved path."""
    with _suppress_ledger_errors(), _open_ledger() as ledger:
        rows = [(_hash_path(path), digest) for path, digest in digests.items()]
        ledger.executemany("REPLACE INTO outputs VALUES (?, ?)", rows)


@contextmanager
def _open_ledger() -> Iterator[sqlite3.Connection]:
    """Open the database for one transaction."""
    path = get_ledger_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as ledger, ledger:
        ledger.execute(
            "CREATE TABLE IF NOT EXISTS outputs (path_digest BLOB PRIMARY KEY, content_digest BLOB)"
        )
        yield ledger


@contextmanager
def _suppress_ledger_errors() -> Iterator[None]:
    """An unavailable ledger must not fail an export. Its only effect is a backup that was not needed."""
    try:
        yield
    except (OSError, RuntimeError, sqlite3.Error) as error:  # RuntimeError: the user has no home directory.
        logger.info("The ledger of outputs is unavailable: %s", error)


def _hash_path(path: Path) -> bytes:
    """Paths are stored as digests, so that the ledger discloses no file name."""
    return hashlib.sha256(os.fsencode(os.path.normcase(path))).digest()
