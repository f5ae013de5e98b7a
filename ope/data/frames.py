"""Lazy frames that may outgrow memory: their batches, who works on those, and a kept result."""

import sys
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from threadpoolctl import ThreadpoolController

from ope.errors import InputError

T = TypeVar("T")
Work = Callable[[pl.LazyFrame], pl.LazyFrame]

BATCH_ROWS = 2**17
BUCKET_BATCHES = 8  # a bucket of groups is about this many batches long
MEMORY_BYTES = 2**28  # of one kept frame; the rest of it goes to temporary files
MOST_THREADS = 8  # each holds a batch and a few rows x actions matrices

_libraries = cache(ThreadpoolController)


def batches(frame: pl.LazyFrame, most: int = sys.maxsize) -> Iterator[pl.DataFrame]:
    """A frame's rows in order, a batch at a time. A wide frame has shorter batches."""
    size = min(BATCH_ROWS, most, 2**22 // frame.collect_schema().len())
    return (batch for batch in frame.collect_batches(chunk_size=size) if batch.height)


def each(
    work: Callable[[pl.DataFrame], T], pieces: Iterable[pl.DataFrame], client: Any = None
) -> Iterator[T]:
    """The work's result for each piece, in order: from threads, or from a Dask client's workers."""
    threads = sum(client.nthreads().values()) if client else pl.thread_pool_size()
    threads = max(1, threads if client else min(threads, MOST_THREADS))
    pool = client.get_executor(pure=False) if client else ThreadPoolExecutor(threads)
    # Once glibc has freed a block this large, it reuses smaller ones in place of asking for pages.
    np.empty(31 * 2**20, np.uint8)
    # A batch's products are small, so threads are better spent on whole batches.
    with _libraries().limit(limits=1, user_api="blas"), pool:
        coming = (pool.submit(work, piece) for piece in pieces)
        waiting = deque(islice(coming, threads + 1))  # or else batches would pile up in memory
        while waiting:
            yield waiting.popleft().result()
            waiting.extend(islice(coming, 1))


def keep(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Compute a frame once, so that later queries only scan the result."""
    empty = pl.LazyFrame(schema=frame.collect_schema())
    return stored(batches(frame), lambda pieces: pl.concat(pieces or [empty]))


def with_kept(frame: pl.LazyFrame, *columns: pl.Expr) -> pl.LazyFrame:
    """`with_columns`, for columns that are computed once."""
    found = keep(frame.select(columns))
    return hstack(frame.drop(found.collect_schema(), strict=False), found)


def hstack(*frames: pl.LazyFrame) -> pl.LazyFrame:
    """Columns of the same rows, side by side."""
    return pl.concat(frames, how="horizontal")


def stored(
    pieces: Iterable[pl.DataFrame],
    stack: Callable[[list[pl.LazyFrame]], pl.LazyFrame] = pl.concat,
) -> pl.LazyFrame:
    """Frames as one: the first in memory, and the rest in files that last as long as it does."""
    held: list[pl.LazyFrame] = []
    folder, size = None, 0.0
    for piece in pieces:
        size += piece.estimated_size()
        if size <= MEMORY_BYTES:
            held.append(piece.lazy())
            continue
        with temporary_space():
            folder = folder or tempfile.TemporaryDirectory(prefix="ope-")
            piece.write_ipc(path := Path(folder.name, str(len(held))))
        held.append(pl.scan_ipc(path, glob=False))
    return holding(stack(held), folder) if folder else stack(held)


def by_key(frame: pl.LazyFrame, key: pl.Expr, work: Work, rows: int) -> pl.LazyFrame:
    """The kept result of `work`, done on buckets of rows so that memory stays bounded.

    Rows with one `key` share a bucket, in their own order. The buckets come in no special order.
    """
    return by_share(frame, key.hash() / 2**64, work, rows)


def by_share(frame: pl.LazyFrame, share: pl.Expr, work: Work, rows: int) -> pl.LazyFrame:
    """`by_key`, with buckets that follow the order of a number from 0 to 1."""
    buckets = -(-rows // (BUCKET_BATCHES * BATCH_ROWS))
    if buckets <= 1:
        return keep(work(frame))
    bucket = (share * buckets).cast(pl.UInt32).alias("bucket")
    with temporary_space(), tempfile.TemporaryDirectory(prefix="ope-") as name:
        frame.sink_ipc(pl.PartitionBy(name, key=bucket, include_key=False))
        folders = sorted(Path(name).iterdir(), key=lambda folder: int(folder.name.split("=")[1]))
        scans = (pl.scan_ipc(sorted(folder.iterdir()), glob=False) for folder in folders)
        return stored(work(scan).collect() for scan in scans)


def holding(frame: pl.LazyFrame, resource: object) -> pl.LazyFrame:
    """The same frame, whose plan keeps something alive, such as the folder that it scans."""
    same: Any = lambda rows, _=resource: rows  # noqa: E731
    return frame.map_batches(
        same,
        predicate_pushdown=True,
        projection_pushdown=True,
        slice_pushdown=True,
        streamable=True,
    )


@contextmanager
def temporary_space() -> Iterator[None]:
    """Explain a failure to write a temporary file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The log doesn't fit in the temporary folder {tempfile.gettempdir()} ({error}). "
            "Make room there, or set the environment variable TMPDIR to a larger one."
        ) from error


def connect(address: str) -> Any:
    """A client of our own, which leaves the program's default client as it is."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('A cluster needs Dask: pip install ".[dask]" in the checkout.') from error
    try:
        client: Any = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    workers = client.get_versions(packages=["polars"])["workers"]
    if others := {str(each["packages"]["polars"]) for each in workers.values()} - {pl.__version__}:
        client.close()
        raise InputError(
            f"A worker at {address!r} has Polars {min(others)}, and this process has "
            f"{pl.__version__}. They can't exchange rows: install the same version on both."
        )
    # Each task holds its own batch, which is why a lost worker loses nothing.
    warnings.filterwarnings("ignore", "Sending large graph")
    return client
