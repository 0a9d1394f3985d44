"""Runs functions in other processes, and again if one of those is killed."""

import multiprocessing
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Protocol, TypeVar

from jointgaze.errors import JointgazeError, optional
from jointgaze_engines.backends.base import usable_cores
from jointgaze_engines.backends.select import has_gpu

T = TypeVar("T")

CORES = 2  # that one pipeline keeps busy
TRIES = 3
REACH_SECONDS = 10
GPU_WORKERS = 2  # for each card, so that one decodes while the other computes


class Workers(Protocol):
    count: int

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]: ...

    def close(self) -> None: ...


class LocalWorkers:
    """Each process is a pool of its own, since one death breaks a whole pool."""

    def __init__(self, count: int | None) -> None:
        self.count = count or (GPU_WORKERS if has_gpu() else max(1, usable_cores() // CORES))
        self._threads, self._own = ThreadPoolExecutor(self.count), threading.local()
        self._closed = False

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return self._threads.submit(self._call, function, *arguments)

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in multiprocessing.active_children():
            process.terminate()

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        for _ in range(TRIES):
            if self._closed:
                break
            if not hasattr(self._own, "pool"):
                context = multiprocessing.get_context("spawn")
                self._own.pool = ProcessPoolExecutor(1, context, _die_with_parent)
            try:
                return self._own.pool.submit(function, *arguments).result()
            except BrokenProcessPool:
                del self._own.pool
        raise JointgazeError(f"its worker died {TRIES} times; it may be short of memory")


def _die_with_parent() -> None:
    """Or the workers of a killed batch would go on writing beside those of the next."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


class RayWorkers:
    def __init__(self, address: str, count: int | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray = optional("ray", "ray")
        host, _, port = address.removeprefix("ray://").rpartition(":")
        try:
            if port.isdecimal():  # Ray itself would keep trying for many minutes
                socket.create_connection((host.strip("[]"), int(port)), REACH_SECONDS).close()
            self._ray.init(address, logging_level="ERROR", ignore_reinit_error=True)
        except (OSError, OverflowError, ValueError) as error:
            raise JointgazeError(f"cannot reach Ray at {address}: {error}") from None
        resources = self._ray.cluster_resources()
        cores, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        self.count = count or gpus * GPU_WORKERS or max(1, cores // CORES)
        self._needs: dict[str, Any] = {
            "num_cpus": min(CORES, max(1, cores // self.count)),
            "num_gpus": 1 / GPU_WORKERS if gpus else 0,
            "max_calls": 0,  # keeps the process, and with it the engines
            "max_retries": TRIES - 1,
        }

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        return self._ray.remote(**self._needs)(function).remote(*arguments).future()

    def close(self) -> None:
        self._ray.shutdown()
