"""The parts of an example path, from which a name pattern is built for a user who writes none."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.attributes.name_pattern import SKIPPED_FIELD, match_name_pattern
from shapefinder.io.discovery import get_image_stem

_WORD = re.compile(r"([^\W_]+)")
_RUN = re.compile(r"\d+|\D+")
_RESERVED_CHARACTERS = "{}*:/\\"


@dataclass(frozen=True)
class NamePart:
    """A directory of an example path, or a part of its file name.

    Attributes
    ----------
    kind : {"directory", "word", "run"}
        A word lies between separators. A run is the letters or the digits of a word that has both.
    text : str
        The part's value in the example.
    index : int
        The index of the word, or the number of levels by which the directory is above the file's own.
    run_index : int
        The index of a run in its word.
    """

    kind: Literal["directory", "word", "run"]
    text: str
    index: int
    run_index: int = 0


def list_name_parts(example: Path) -> list[NamePart]:
    """Return the parts of the relative path `example`, from left to right."""
    directories = example.parent.parts
    parts = [
        NamePart("directory", name, len(directories) - 1 - index) for index, name in enumerate(directories)
    ]
    for index, word in enumerate(_split_stem(example)[0]):
        parts.append(NamePart("word", word, index))
        if len(runs := _RUN.findall(word)) > 1:
            parts += [NamePart("run", run, index, run_index) for run_index, run in enumerate(runs)]
    return parts


def build_name_pattern(example: Path, field_names: Mapping[NamePart, str], paths: Sequence[Path]) -> str:
    """Return a pattern that captures the named parts of `example` in as many of `paths` as possible.

    Names can differ in their number of words, so a word is counted either from the start or from the end.
    Among patterns that match equally many paths, the best has values that alternate between letters and
    digits as in the example, and then has the fewest distinct values.

    Parameters
    ----------
    example : pathlib.Path
    field_names : mapping of NamePart to str
        The attribute name of some of `list_name_parts(example)`.
    paths : sequence of pathlib.Path

    Returns
    -------
    str
        A pattern for `match_name_pattern`; empty if `field_names` is empty.
    """
    if not field_names:
        return ""
    for name in field_names.values():
        if set(name) & set(_RESERVED_CHARACTERS):
            raise ShapefinderError(f"the attribute name {name!r} must have none of {_RESERVED_CHARACTERS}")
    directory_names = {part.index: name for part, name in field_names.items() if part.kind == "directory"}
    directory_pattern = "".join(
        f"{{{directory_names[level]}}}/" if level in directory_names else "*/"
        for level in range(max(directory_names, default=-1), -1, -1)
    )
    words, separators = _split_stem(example)
    fields = [_format_word(word, index, field_names) for index, word in enumerate(words)]
    named_indices = sorted({part.index for part in field_names if part.kind != "directory"})

    def build_candidate(leading_count: int) -> str:
        """Count the first `leading_count` named words from the start, and the others from the end."""
        leading, trailing = named_indices[:leading_count], named_indices[leading_count:]
        prefix_indices = range(max(leading, default=-1) + 1)
        suffix_indices = range(min(trailing, default=len(words)), len(words))
        prefix = "".join(separators[index] + fields[index] for index in prefix_indices)
        suffix = "".join(fields[index] + separators[index + 1] for index in suffix_indices)
        return f"{directory_pattern}{prefix}*{suffix}"

    def rank_pattern(pattern: str) -> tuple[int, int, int]:
        rows = [row for row in match_name_pattern(pattern, paths).values if row]
        similar_count = sum(
            _classify_runs(row[name]) == _classify_runs(part.text)
            for row in rows
            for part, name in field_names.items()
        )
        return -len(rows), -similar_count, len({item for row in rows for item in row.items()})

    return min(map(build_candidate, range(len(named_indices), -1, -1)), key=rank_pattern)


def _classify_runs(text: str) -> list[bool]:
    """Return whether each run of `text` consists of digits."""
    return [run.isdecimal() for run in _RUN.findall(text)]


def _split_stem(path: Path) -> tuple[list[str], list[str]]:
    """Return the n words of the file name, and the n + 1 separators around them as pattern text."""
    pieces = _WORD.split(unicodedata.normalize("NFC", get_image_stem(path)))
    return pieces[1::2], [re.sub(r"[{}\\]", "*", separator) for separator in pieces[::2]]


def _format_word(word: str, index: int, field_names: Mapping[NamePart, str]) -> str:
    """Return the fields that match the word at `index`."""
    word_name = field_names.get(NamePart("word", word, index))
    runs = [NamePart("run", run, index, run_index) for run_index, run in enumerate(_RUN.findall(word))]
    if not any(run in field_names for run in runs):
        return f"{{{word_name or SKIPPED_FIELD}}}"
    if word_name:
        raise ShapefinderError(f"name either {word!r} or its letters and digits, but not both")
    return "".join(
        f"{{{field_names.get(run, SKIPPED_FIELD)}:{'digits' if run.text.isdecimal() else 'letters'}}}"
        for run in runs
    )
