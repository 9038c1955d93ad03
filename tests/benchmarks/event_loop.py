"""Latencies and stalls of Qt's event loop, each as wall time and as the GUI thread's CPU time."""

from time import perf_counter, thread_time

import numpy as np
from qtpy.QtCore import QEventLoop, Qt, QTimer

POLL_INTERVAL_MS = 5
SETTLE_SECONDS = 0.7
MAX_STALL_SECONDS = 0.1

exceeded_limits = []


def read_clocks():
    return np.array([perf_counter(), thread_time()])


def report_latency(name, seconds, limit=None):
    """Print the (wall, CPU) `seconds`. The `limit` applies to the wall time."""
    is_exceeded = limit is not None and seconds[0] > limit
    if is_exceeded:
        exceeded_limits.append(name)
    verdict = "" if limit is None else f"  limit {1000 * limit:.0f}{'  OVER' if is_exceeded else ''}"
    print(f"{name:66}{1000 * seconds[0]:9.0f}{1000 * seconds[1]:9.0f}{verdict}", flush=True)


def wait_until(condition, action=None):
    """Call `action`, and run the event loop until `condition` is true. Return the longest stall."""
    loop, timer, timestamps = QEventLoop(), QTimer(), [read_clocks()]

    def poll_condition():
        timestamps.append(read_clocks())
        if condition():
            loop.quit()

    if action:
        action()
    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(poll_condition)
    timer.start(POLL_INTERVAL_MS)
    loop.exec()
    return np.diff(timestamps, axis=0).max(axis=0)


def wait_seconds(seconds):
    deadline = perf_counter() + seconds
    return wait_until(lambda: perf_counter() > deadline)


def time_until_drawn(context, action, condition=lambda: True):
    """Return the time from the call of `action` until the canvas is drawn with `condition` true."""
    timestamps = []
    signal = context.viewer.window._qt_viewer.canvas.native.frameSwapped

    def record_swap():
        if context.canvas.is_ready and not context.session._change_timer.isActive() and condition():
            timestamps.append(read_clocks())

    connection = signal.connect(record_swap)
    start = read_clocks()
    wait_until(lambda: timestamps, action)
    signal.disconnect(connection)
    return timestamps[0] - start


def measure_stall(name, session, action, condition=lambda: True):
    """Report the longest stall from `action` until its task has ended and its result is drawn."""
    stall = wait_until(lambda: not session.task.is_running and condition(), action)
    stall = np.maximum(stall, wait_seconds(SETTLE_SECONDS))
    assert not session.status.is_error, session.status.text
    report_latency(f"{name}: longest stall", stall, MAX_STALL_SECONDS)
