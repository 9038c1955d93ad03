import gc
import sys
from threading import Event

import pytest
from threadpoolctl import threadpool_info

from shapefinder.core.runtime.progress import Progress
from shapefinder.plugin.session.tasks import BackgroundTask, _gui_priority, submit_in_background


def list_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]


def get_interpreter_settings():
    return sys.getswitchinterval(), gc.get_threshold(), list_blas_thread_counts()


@pytest.fixture
def custom_switch_interval(qtbot):
    qtbot.waitUntil(lambda: not _gui_priority._task_count, timeout=60_000)  # Work of earlier tests
    original = sys.getswitchinterval()
    sys.setswitchinterval(0.003)
    yield
    sys.setswitchinterval(original)


@pytest.mark.usefixtures("custom_switch_interval")
def test_a_background_computation_has_one_blas_thread():
    expected = list_blas_thread_counts()
    assert submit_in_background(list_blas_thread_counts).result() == [1] * len(expected)
    assert list_blas_thread_counts() == expected


@pytest.mark.parametrize("ending", ["result", "error", "cancel"])
def test_overlapping_tasks_restore_the_interpreter_settings(qtbot, custom_switch_interval, ending):
    def run_until(stop):
        while not stop.wait(0.005):
            yield Progress("Running", 0)
        if ending == "error":
            raise RuntimeError

    expected = get_interpreter_settings()
    tasks, stops = (BackgroundTask(), BackgroundTask()), (Event(), Event())
    for task, stop in zip(tasks, stops, strict=True):
        task.start("Task", run_until(stop), lambda _: None)
    qtbot.waitUntil(lambda: tasks[0].progress.stage == "Running")
    assert get_interpreter_settings() != expected
    for task, stop in zip(tasks, stops, strict=True):
        task.cancel() if ending == "cancel" else stop.set()
    qtbot.waitUntil(lambda: not any(task.is_running for task in tasks))
    qtbot.waitUntil(lambda: get_interpreter_settings() == expected)
