"""The optimal assignment of links, and the doubt of each."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from shapefinder.core.runtime.arrays import Array

FORBIDDEN = -1e6
"""The score of a link that must not be made."""
# Scores add the evidence of correlated cues, so their differences overstate the log odds by this factor.
_TEMPERATURE = 2.0


@dataclass(frozen=True)
class Link:
    """The assignment of one row of a score matrix.

    Attributes
    ----------
    row : int
    column : int or None
        None if the row remains unlinked.
    doubt : float
        The probability of the best assignment without this link, against that of the chosen one.
    """

    row: int
    column: int | None
    doubt: float = 0.0


def assign_links(scores: Array, max_unlinked_count: int | None = None) -> list[Link]:
    """Link rows to distinct columns so that the total score is maximal.

    Parameters
    ----------
    scores : (row_count, column_count) ndarray
        The log odds of each link against leaving its row unlinked, or `FORBIDDEN`.
    max_unlinked_count : int, optional
        The number of rows that may remain unlinked; by default all.

    Returns
    -------
    list of Link
        In the order of the rows. Rows that can neither be linked nor remain unlinked are omitted.
    """
    row_count, column_count = scores.shape
    unlinked_count = row_count if max_unlinked_count is None else min(max_unlinked_count, row_count)
    padded = np.hstack([scores, np.zeros((row_count, unlinked_count))])
    rows, columns = linear_sum_assignment(padded, maximize=True)
    total, is_plausible, links = padded[rows, columns].sum(), scores > 0, []
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        if column >= column_count:
            links.append(Link(row, None))
        elif (margin := scores[row, column]) > FORBIDDEN:
            has_rival = is_plausible[row].sum() + is_plausible[:, column].sum() > 2
            if has_rival or unlinked_count < row_count:
                padded[row, column] = FORBIDDEN
                margin = total - padded[linear_sum_assignment(padded, maximize=True)].sum()
                padded[row, column] = scores[row, column]
            links.append(Link(row, column, float(expit(-margin / _TEMPERATURE))))
    return links
