"""Computations that run outside the GUI thread."""

import gc
import sys
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cached_property
from threading import Lock
from typing import Any, Literal, NamedTuple, TypeVar

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, QTimer, Signal
from threadpoolctl import ThreadpoolController

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps

Result = TypeVar("Result")

TRAINING, DETECTING, TRACKING, EVALUATING = "Training", "Detecting", "Tracking", "Evaluating"
"""The titles of the tasks that run the model."""

_PROGRESS_INTERVAL_SECONDS = 0.1
# The remaining time is estimated after the minimum duration, once either the fraction or the long duration
# is reached: the first steps of a task are not representative.
_ESTIMATE_MIN_SECONDS, _ESTIMATE_MIN_FRACTION, _ESTIMATE_LONG_SECONDS = 1, 0.12, 20
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005
_FULL_COLLECTION_THRESHOLD = 2**30

_executor = ThreadPoolExecutor(3, thread_name_prefix="shapefinder")


class _GuiPriority:
    """A context in which the interpreter favours the GUI thread over worker threads.

    The settings are process-wide and the tasks of several windows may overlap, so the first task to enter
    saves them and the last to exit restores them.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._task_count = 0
        self._blas_limit = ExitStack()
        # Only the thread that has set a BLAS limit can lift it, and the last task need not be the first.
        self._blas_thread = ThreadPoolExecutor(1, thread_name_prefix="shapefinder-blas")

    @cached_property
    def _thread_pools(self) -> ThreadpoolController:
        """Finding the loaded libraries takes longer than a refit."""
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            self._task_count += 1
            if self._task_count == 1:
                self._switch_interval, self._gc_thresholds = sys.getswitchinterval(), gc.get_threshold()
                # Rendering releases the GIL hundreds of times, and would wait 5 ms for it each time.
                sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
                # A task's garbage would trigger full collections of napari's objects, each a visible stall.
                gc.set_threshold(*self._gc_thresholds[:2], _FULL_COLLECTION_THRESHOLD)
                self._blas_thread.submit(self._limit_blas_threads).result()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._task_count -= 1
            if self._task_count == 0:
                sys.setswitchinterval(self._switch_interval)
                gc.set_threshold(*self._gc_thresholds)
                self._blas_thread.submit(self._blas_limit.close).result()

    def _limit_blas_threads(self) -> None:
        """BLAS's idle threads spin, which takes the GUI's core and makes small products far slower."""
        self._blas_limit.enter_context(self._thread_pools.limit(limits=1, user_api="blas"))


_gui_priority = _GuiPriority()


class _WorkerMessage(NamedTuple):
    run_id: int
    kind: Literal["progress", "result", "error"]
    value: Any


class BackgroundTask(QObject):
    """Runs one long task at a time, and reports its progress. It outlives the widget that started the task.

    Attributes
    ----------
    progressed : Signal(Progress)
        Emitted as the task advances.
    changed : Signal()
        Emitted when a task starts or ends.
    failed : Signal(Exception)
        Emitted when the task raises.
    """

    progressed = Signal(object)
    changed = Signal()
    failed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._title = ""
        self._progress = Progress("", 0)
        self._worker: Any = None
        self._on_result: Callable[[Any], object] | None = None
        self._run_id = 0
        self._start_time = 0.0

    @property
    def title(self) -> str:
        """The running task's title; empty if none is running."""
        return self._title

    @property
    def is_running(self) -> bool:
        """Whether a task is running."""
        return bool(self._title)

    @property
    def progress(self) -> Progress:
        """The running task's latest progress."""
        return self._progress

    @property
    def busy_reason(self) -> str:
        """Why no other task can start; empty if one can."""
        return f"{self._title} is in progress. Wait for it, or press Cancel." if self._title else ""

    def estimate_remaining_seconds(self) -> float | None:
        """Return the running task's remaining time, or None while it is too early for an estimate."""
        fraction, elapsed = self._progress.fraction, time.monotonic() - self._start_time
        min_fraction = _ESTIMATE_MIN_FRACTION if elapsed < _ESTIMATE_LONG_SECONDS else 0
        if elapsed <= _ESTIMATE_MIN_SECONDS or fraction <= min_fraction:
            return None
        return elapsed * (1 - fraction) / fraction

    def start(self, title: str, steps: Steps[Result], on_result: Callable[[Result], object]) -> None:
        """Run `steps` in a worker thread.

        Parameters
        ----------
        title : str
            The task's name in the window.
        steps : generator
            Yields `Progress` and returns the result.
        on_result : callable
            Called with the result in the GUI thread, unless the task fails or is cancelled.

        Raises
        ------
        ShapefinderError
            If another task is running.
        """
        if self.is_running:
            raise ShapefinderError(self.busy_reason)
        self._title, self._progress, self._on_result = title, Progress("Starting", 0), on_result
        self._start_time = time.monotonic()
        self._worker = create_worker(self._run_steps, steps, self._run_id, _start_thread=False)
        self._worker.yielded.connect(self._handle_message)
        self._worker.start()
        self.changed.emit()

    def cancel(self) -> None:
        """End the task for the window at once. The worker stops at its next step and discards its result."""
        # The worker's `quit` would leave the generator unclosed and its threads running.
        self._reset()

    def _reset(self) -> None:
        self._run_id += 1
        self._title, self._worker, self._on_result = "", None, None
        self.changed.emit()

    def _run_steps(self, steps: Steps[Any], run_id: int) -> Generator[_WorkerMessage, None, None]:
        # Exceptions are sent as values, because napari's worker never finishes after a RuntimeError.
        next_report_time = 0.0
        try:
            with _gui_priority, closing(steps):
                while run_id == self._run_id:
                    progress = next(steps)
                    if progress.objective is not None or time.monotonic() > next_report_time:
                        next_report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
                        yield _WorkerMessage(run_id, "progress", progress)
        except StopIteration as stop:
            yield _WorkerMessage(run_id, "result", stop.value)
        except Exception as error:
            yield _WorkerMessage(run_id, "error", error)

    def _handle_message(self, message: _WorkerMessage) -> None:
        on_result = self._on_result
        if message.run_id != self._run_id or on_result is None:
            return
        if message.kind == "progress":
            self._progress = message.value
            self.progressed.emit(message.value)
            return
        self._reset()
        if message.kind == "error":
            self.failed.emit(message.value)
        else:
            on_result(message.value)


class LatestRequest(QObject):
    """Runs short computations in the background, and delivers only the result of the latest request.

    Attributes
    ----------
    succeeded : Signal(object)
        Emitted in the GUI thread with the result.
    failed : Signal(Exception)
        Emitted in the GUI thread if the computation raises.
    """

    succeeded = Signal(object)
    failed = Signal(object)
    _future_done = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._future: Future[Any] | None = None
        self._future_done.connect(self._deliver_result)

    @property
    def is_pending(self) -> bool:
        """Whether a result has yet to be delivered."""
        return self._future is not None

    def submit(self, compute: Callable[[], object]) -> None:
        """Start `compute`, superseding the pending request."""
        self.cancel()
        self._future = submit_in_background(compute)
        self._future.add_done_callback(self._emit_future_done)

    def cancel(self) -> None:
        """Discard the pending request."""
        future, self._future = self._future, None
        if future is not None:
            future.cancel()

    def _emit_future_done(self, future: Future[Any]) -> None:
        self._future_done.emit(future)

    def _deliver_result(self, future: Future[Any]) -> None:
        if future is not self._future:
            return
        self._future = None
        if error := future.exception():
            self.failed.emit(error)
        else:
            self.succeeded.emit(future.result())


def submit_in_background(compute: Callable[[], Result]) -> Future[Result]:
    """Start a short computation on the plugin's thread pool."""

    def compute_with_gui_priority() -> Result:
        with _gui_priority:
            return compute()

    return _executor.submit(compute_with_gui_priority)


def create_debounce_timer(callback: Callable[[], object], parent: QObject | None = None) -> QTimer:
    """Return a single-shot timer that calls `callback` once, however often it is restarted meanwhile."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.timeout.connect(callback)
    return timer
