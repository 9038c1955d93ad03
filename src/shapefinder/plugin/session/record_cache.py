"""Values derived from each record of the open frames, so that a refresh takes no time for unchanged ones."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.plugin.session.state import Session
from shapefinder.project.records import ImageRecord

Value = TypeVar("Value")
Result = TypeVar("Result")


class RecordCache(Generic[Value, Result]):
    """Computes one result from all open frames that have a record file, again only after a change.

    Parameters
    ----------
    session : Session
    compute_value : callable
        Maps a frame, its record and the minimum score to a value. It is called for changed records only.
    combine_values : callable
        Maps the values, in the order of the frames, to the result.
    """

    def __init__(
        self,
        session: Session,
        compute_value: Callable[[FrameSource, ImageRecord, float], Value],
        combine_values: Callable[[Sequence[Value]], Result],
    ) -> None:
        self._session, self._compute_value, self._combine_values = session, compute_value, combine_values
        self._inputs: object = None
        self._records: object = None
        self._values: dict[ImageRecord, Value] = {}
        self._result = combine_values([])

    def get_result(self) -> Result:
        """Return the current result: the same object for as long as nothing changes."""
        navigation, min_score = self._session.navigation, self._session.selection.min_score
        records = navigation.list_records()
        if self._inputs != (inputs := (navigation.frames, min_score)):
            self._inputs, self._records, self._values = inputs, None, {}
        if records is not self._records:
            known = self._values
            self._values = {
                record: known[record] if record in known else self._compute_value(frame, record, min_score)
                for frame, record in records
            }
            self._records, self._result = records, self._combine_values(list(self._values.values()))
        return self._result
