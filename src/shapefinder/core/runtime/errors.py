"""Exceptions whose messages are shown to the user."""


class ShapefinderError(ValueError):
    """Invalid input. The message is one line that names the file, if any, and the cause."""


class FileError(ShapefinderError):
    """An error whose message already names its file."""
