"""Where a log's parts are worked on: in this process's threads, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice, starmap, zip_longest
from typing import Any, TypeVar

import polars as pl
from threadpoolctl import ThreadpoolController

from ope.core.sums import merge
from ope.errors import InputError

T = TypeVar("T")

MOST_THREADS = 8  # each holds a part and a few rows x actions matrices
_libraries = cache(ThreadpoolController)


def on_dask(part: Any) -> bool:
    """Whether this part is a Dask task."""
    return hasattr(part, "__dask_graph__")


def each_part(
    work: Callable[[Any], T], parts: Sequence[Any], client: Any = None, *, merged: bool = False
) -> Iterator[T]:
    """The work's result for each part, in order. If they will be `merged`, workers see to that."""
    if on_dask(parts[0]):
        import dask

        tasks, add = list(map(dask.delayed(work, pure=False), parts)), dask.delayed(merge)
        while merged and len(tasks) > 1:
            tasks = list(starmap(add, zip_longest(tasks[::2], tasks[1::2])))
        yield from dask.compute(*tasks, scheduler=client)
        return
    # A chunk's products are small, so threads are better spent on whole parts.
    with _libraries().limit(limits=1, user_api="blas"):
        if len(parts) == 1:
            yield work(parts[0])
            return
        threads = min(pl.thread_pool_size(), MOST_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            coming = (pool.submit(work, part) for part in parts)
            waiting = deque(islice(coming, 2 * threads))  # or else results pile up ahead of a merge
            while waiting:
                yield waiting.popleft().result()
                waiting.extend(islice(coming, 1))


def connect(address: str) -> Any:
    """A client of our own, which leaves the program's default client as it is."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('A cluster needs Dask: pip install ".[dask]" in the checkout.') from error
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error


def send(rows: pl.DataFrame, client: Any = None) -> Any:
    """Rows as a Dask task. The task holds them, so a lost worker loses nothing."""
    import dask

    return dask.delayed(rows, traverse=False).persist(scheduler=client)
