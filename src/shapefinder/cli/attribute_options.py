"""The options that give specimens attributes, shared by `detect`, `convert` and `shapes`."""

from argparse import ArgumentParser
from pathlib import Path


def add_attribute_options(parser: ArgumentParser) -> None:
    """Add `--metadata` and `--name-pattern`."""
    group = parser.add_argument_group("specimen attributes")
    group.add_argument(
        "--metadata",
        type=Path,
        metavar="TABLE",
        help="A CSV or xlsx table with an id or image column, and a column for each attribute.",
    )
    group.add_argument(
        "--name-pattern",
        default="",
        metavar="PATTERN",
        help="Attributes from file and directory names, such as '{population}_{sex}_*' or '{site}/*'.",
    )
