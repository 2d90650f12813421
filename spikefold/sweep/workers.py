"""Running jobs on local processes, or on a Dask cluster."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial

from spikefold.network.errors import ToolError
from spikefold.sweep.points import Job, Point

Runner = Callable[[Sequence[Job]], Iterator[tuple[int, Point]]]
"""A function that runs jobs, and yields each one's index and result as it finishes."""

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_RESUME = "Run the same command again: what was built is in the cache."


@contextmanager
def local_processes(count: int | None) -> Iterator[Runner]:
    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, Point]]:
        futures = {pool.submit(_run_until_stopped, job): n for n, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures[future], future.result()

    others = set(multiprocessing.active_children())
    # Forking is unsafe once torch has started threads. Workers ignore Ctrl-C, as this process
    # stops them itself.
    ignore = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), ignore) as pool:
        try:
            yield run
        except BrokenProcessPool as error:
            raise ToolError(
                f"a worker was killed, perhaps for want of memory: lower --jobs. {_RESUME}"
            ) from error
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _run_until_stopped(job: Job) -> Point:
    """Run a job. SIGTERM becomes an exception, which stops the tool and removes scratch folders."""

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The pool sends its own, a moment later.
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)
    try:
        return job.run()
    except KeyboardInterrupt:
        os._exit(1)  # Otherwise the pool would give this worker the next job.
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def dask_cluster(address: str) -> Iterator[Runner]:
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise ToolError("--scheduler needs Dask: pip install distributed.") from error

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, Point]]:
        futures = {client.submit(Job.run, job, pure=False): n for n, job in enumerate(jobs)}
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], future.result()

    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ToolError(
            f"no Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise ToolError(
                f"the scheduler has no workers. Start some with `dask worker {address}`."
            ) from error
        try:
            yield run
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise ToolError(f"the cluster lost a job ({error}). {_RESUME}") from error
