"""The message below the widgets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qtpy.QtCore import QObject, Signal

from shapefinder.core.runtime.errors import ShapefinderError


class StatusMessage(QObject):
    """The latest status or error message. `changed` is emitted whenever it is replaced."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._text, self._is_error = "", False

    @property
    def text(self) -> str:
        """The message; empty if there is none."""
        return self._text

    @property
    def is_error(self) -> bool:
        """Whether the message is highlighted as an error or a warning."""
        return self._is_error

    def show_status(self, text: str, is_error: bool = False) -> None:
        """Replace the message with `text`."""
        self._text, self._is_error = text, is_error and bool(text)
        self.changed.emit()

    def show_lines(self, lines: Sequence[str], is_error: bool = False) -> None:
        """Replace the message with `lines`, one below the other."""
        self.show_status("\n".join(lines), is_error)

    def clear(self) -> None:
        """Remove the message."""
        self.show_status("")

    def show_error(self, error: BaseException) -> None:
        """Show the message of `error`. An unexpected type is re-raised, so napari shows its traceback."""
        self.show_status(str(error) or type(error).__name__, is_error=True)
        if not isinstance(error, ShapefinderError | OSError | MemoryError):
            raise error

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Show an input or file system error from the block as a message, instead of raising it."""
        try:
            yield
        except (ShapefinderError, OSError) as error:
            self.show_error(error)
