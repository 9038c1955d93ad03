"""Attributes from the parts of file and directory names, by a pattern such as `{population}_*_{sex}`."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.text import format_truncated_list
from shapefinder.io.discovery import get_image_stem

SKIPPED_FIELD = "_"
"""The name of a field that must match, but gives no attribute."""

_TOKEN = re.compile(r"(\{[^{}/]*\}|\*+)")
_CHARACTER_CLASSES = {"word": r"[^\W_]", "letters": r"[^\W\d_]", "digits": r"\d", "text": "[^/]"}
_KEEP_CASE = "case"


@dataclass(frozen=True)
class NameMatches:
    """The attributes that a pattern extracts from a list of paths.

    Attributes
    ----------
    fields : tuple of str
        The attribute names, in the pattern's order.
    values : tuple of dict or None
        For each path, its attributes; None if the pattern does not match it in exactly one way.
    notes : tuple of str
        Lines that name the unmatched and ambiguous paths, and the spellings that were merged.
    """

    fields: tuple[str, ...]
    values: tuple[dict[str, str] | None, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Field:
    name: str
    character_class: str
    length: int | None
    is_case_sensitive: bool


def match_name_pattern(pattern: str, paths: Sequence[Path]) -> NameMatches:
    """Extract attributes from `paths`. No file is opened, so this also serves as a live preview.

    Parameters
    ----------
    pattern : str
        Matches a whole file name; the extension is optional. `*` skips any text. `{name}` captures
        letters and digits, or the whole name of a directory or file if it stands alone. The qualifiers
        `{name:letters}`, `{name:digits}`, `{name:text}` (any characters) and `{name:2}` (a length) change
        that. Each `/` adds a parent directory. Values that differ only in case are merged, except with
        `{name:case}`. A field named `_` matches like any other, and its value is discarded.
    paths : sequence of pathlib.Path
        The images' paths.

    Returns
    -------
    NameMatches
    """
    tokens = _parse_pattern(pattern)
    fields = _list_captured_fields(tokens)
    # A name is ambiguous if the leftmost and the rightmost split disagree.
    expressions = [_compile_tokens(tokens, quantifier_suffix) for quantifier_suffix in ("", "?")]
    values: list[dict[str, str] | None] = []
    unmatched, ambiguous = [], []
    for path in paths:
        text = _get_trailing_path(path, count_directories(pattern))
        splits = {match.groups() for expression in expressions if (match := expression.fullmatch(text))}
        if len(splits) == 1:
            values.append(dict(zip((field.name for field in fields), splits.pop(), strict=True)))
            continue
        values.append(None)
        if splits:
            ambiguous.append(text)
        else:
            unmatched.append(text)

    notes = [
        f"The name pattern {problem}: {format_truncated_list(list(dict.fromkeys(names)))}"
        for problem, names in (("does not match", unmatched), ("matches in more than one way", ambiguous))
        if names
    ]
    for field in fields:
        if not field.is_case_sensitive:
            notes += _merge_spellings(field.name, [row for row in values if row])
    return NameMatches(tuple(field.name for field in fields), tuple(values), tuple(notes))


def count_directories(pattern: str) -> int:
    """Return the number of parent directories that `pattern` refers to."""
    return pattern.replace("\\", "/").count("/")


def check_name_pattern(pattern: str) -> None:
    """Raise `ShapefinderError` if `pattern` has a syntax error."""
    _parse_pattern(pattern)


def _parse_pattern(pattern: str) -> list[_Field | str]:
    """Return the pattern's fields, wildcards and literal text, in order."""
    components = unicodedata.normalize("NFC", pattern).replace("\\", "/").split("/")
    components[-1] = get_image_stem(Path(components[-1])) or "*"
    tokens: list[_Field | str] = []
    for component in components:
        for text in filter(None, _TOKEN.split(component)):
            if text.startswith("{") and text.endswith("}"):
                tokens.append(_parse_field(text, default_class="text" if text == component else "word"))
            elif "{" in text or "}" in text:
                raise ShapefinderError(f"name pattern {pattern!r} has an unmatched brace")
            else:
                tokens.append(text)
        tokens.append("/")
    names = [field.name for field in _list_captured_fields(tokens)]
    if not names:
        raise ShapefinderError(f"name pattern {pattern!r} has no field, such as {{population}}")
    if len(set(names)) < len(names):
        raise ShapefinderError(f"name pattern {pattern!r} repeats the field {max(names, key=names.count)!r}")
    return tokens[:-1]


def _list_captured_fields(tokens: Sequence[_Field | str]) -> list[_Field]:
    return [token for token in tokens if isinstance(token, _Field) and token.name != SKIPPED_FIELD]


def _parse_field(text: str, default_class: str) -> _Field:
    name, *qualifiers = (part.strip() for part in text[1:-1].split(":"))
    if not name:
        raise ShapefinderError(f"name pattern field {text} has no name; use * to skip text")
    character_class, length = default_class, None
    for qualifier in qualifiers:
        if qualifier in _CHARACTER_CLASSES:
            character_class = qualifier
        elif re.fullmatch("[1-9][0-9]?", qualifier):
            length = int(qualifier)
        elif qualifier != _KEEP_CASE:
            expected = ", ".join([*_CHARACTER_CLASSES, _KEEP_CASE])
            raise ShapefinderError(f"name pattern field {text}: expected {expected} or a length after ':'")
    return _Field(name, _CHARACTER_CLASSES[character_class], length, _KEEP_CASE in qualifiers)


def _compile_tokens(tokens: Sequence[_Field | str], quantifier_suffix: str) -> re.Pattern[str]:
    """`quantifier_suffix` is "" for greedy and "?" for lazy matching."""
    parts = []
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if isinstance(token, str):
            parts.append(f"[^/]*{quantifier_suffix}" if _is_wildcard(token) else re.escape(token))
            continue
        group = "(?:" if token.name == SKIPPED_FIELD else "("
        if token.length:
            parts.append(f"{group}{token.character_class}{{{token.length}}})")
        else:
            # An adjacent wildcard must not take a part of the field's run of letters or digits.
            is_run = token.character_class != _CHARACTER_CLASSES["text"]
            start = f"(?<!{token.character_class})" if is_run and _is_wildcard(previous) else ""
            end = f"(?!{token.character_class})" if is_run and _is_wildcard(following) else ""
            parts.append(f"{start}{group}{token.character_class}+{quantifier_suffix}){end}")
    return re.compile("".join(parts), re.IGNORECASE)


def _is_wildcard(token: _Field | str) -> bool:
    return isinstance(token, str) and token.startswith("*")


def _get_trailing_path(path: Path, directory_count: int) -> str:
    """Return the last `directory_count` directories and the file name without its extension."""
    if directory_count and path.exists():
        path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow links to other names
    directories = path.parent.parts[bool(path.anchor) :][-directory_count:] if directory_count else ()
    return unicodedata.normalize("NFC", "/".join([*directories, get_image_stem(path)]))


def _merge_spellings(name: str, rows: Sequence[dict[str, str]]) -> list[str]:
    """Give values of `name` that differ only in case one spelling, in place, and return a note if any did."""
    spellings = defaultdict(set)
    for row in rows:
        spellings[row[name].casefold()].add(row[name])
    for row in rows:
        row[name] = min(spellings[row[name].casefold()])
    merged = sorted("/".join(sorted(variants)) for variants in spellings.values() if len(variants) > 1)
    if not merged:
        return []
    return [
        f"Merged values of {name} that differ only in case: {format_truncated_list(merged)}. "
        f"Write {{{name}:{_KEEP_CASE}}} to keep them apart."
    ]
