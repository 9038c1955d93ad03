"""Conversion of any failure on a file to a one-line error that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from shapefinder.core.runtime.errors import FileError, ShapefinderError

PathName = str | PathLike[str]

_MAX_DETAIL_LENGTH = 200


@contextmanager
def add_path_to_errors(path: PathName, fallback_message: str | None = None) -> Iterator[None]:
    """Re-raise a ShapefinderError or OSError in the block as a FileError prefixed with `path`.

    Parameters
    ----------
    path : str or path-like
    fallback_message : str, optional
        If given, every other exception is converted too, with this message before its own.
        Decoders raise exceptions of any type on damaged input.
    """
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        if isinstance(error, ShapefinderError):
            message = str(error)
        elif isinstance(error, OSError) and error.strerror:
            message = error.strerror
        elif fallback_message is None:
            raise
        else:
            detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            message = f"{fallback_message} ({detail[:_MAX_DETAIL_LENGTH] or type(error).__name__})"
        raise FileError(" ".join(f"{path}: {message}".splitlines())) from error
