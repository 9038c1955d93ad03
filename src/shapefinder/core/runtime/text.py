"""Formatting and comparison of user-facing text."""

import unicodedata
from collections.abc import Sequence

MAX_LISTED_ITEMS = 50
"""The maximum number of skipped or invalid records that a message lists."""


def format_truncated_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` names with commas and count the rest, as in 'a, b and 3 more'."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or regular plural of `noun`, as in '1 photo' and '2 photos'."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, space character or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()
