"""Runs jobs on a Dask cluster whose workers have Shapefinder and see the photos under the same paths."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from shapefinder.core.runtime.errors import ShapefinderError


@contextmanager
def connect_cluster(address: str, work: Callable[[Any], Any]) -> Iterator[Callable[[Any], Future[Any]]]:
    """Provide a function that submits `work(job)` to the scheduler at `address`.

    The jobs of a lost worker are run again.
    """
    try:
        from distributed import Client
    except ImportError:
        raise ShapefinderError(f"{address}: a scheduler needs Dask: install the extra `cluster`") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ShapefinderError(f"{address}: no Dask scheduler answers: {error}") from error

    with client:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # `work` holds the model. As a task's result it is sent once, and outlives any worker.
            remote_work = client.submit(copy, work, pure=False)
        yield partial(_submit, client, remote_work, address)


def _submit(client: Any, work: Any, address: str, job: Any) -> Future[Any]:
    local: Future[Any] = Future()

    def copy_result(remote: Any) -> None:
        from distributed import KilledWorker

        try:
            local.set_result(remote.result())
        except KilledWorker:
            local.set_exception(ChildProcessError("every worker that took it died; is their memory enough?"))
        except CancelledError:
            local.set_exception(ShapefinderError(f"{address}: the scheduler was lost or cancelled the batch"))
        except Exception as error:
            local.set_exception(error)

    client.submit(_run_job, work, job, pure=False).add_done_callback(copy_result)
    return local


def _run_job(work: Callable[[Any], Any], job: Any) -> Any:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    return work(job)
