"""Where a log's parts are worked on: in this process's threads, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import polars as pl
from threadpoolctl import ThreadpoolController

from ope.errors import InputError

T = TypeVar("T")

MOST_THREADS = 8  # each holds a part and a few rows x actions matrices
_libraries = cache(ThreadpoolController)
_clients: list[Any] = []  # Dask forgets a client that nothing refers to


def each_part(work: Callable[[Any], T], parts: Sequence[Any]) -> Iterator[T]:
    """The work's result for each part, in order."""
    if not isinstance(parts[0], pl.DataFrame | pl.LazyFrame):
        import dask

        yield from dask.compute(*map(dask.delayed(work, pure=False), parts))
        return
    # A chunk's products are small, so threads are better spent on whole parts.
    with _libraries().limit(limits=1, user_api="blas"):
        if len(parts) == 1:
            yield work(parts[0])
            return
        with ThreadPoolExecutor(min(pl.thread_pool_size(), MOST_THREADS)) as pool:
            yield from pool.map(work, parts)


def send(parts: Sequence[Any], address: str) -> list[Any]:
    """Each part as a Dask task. The task holds its rows, so a lost worker loses nothing."""
    try:
        import dask
        from distributed import Client
    except ImportError as error:
        raise InputError('A cluster needs Dask: pip install ".[dask]" in the checkout.') from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    _clients.append(client)
    return [dask.delayed(part.lazy().collect(), traverse=False).persist() for part in parts]
