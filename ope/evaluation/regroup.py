"""New parts from a log's parts, made one at a time: on disk, or on Dask's workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

import polars as pl

from ope.data.log import Log, _run
from ope.read.parts import Parts

PART_ROWS = 250_000

Work = Callable[[pl.DataFrame], pl.DataFrame]


def on_dask(part: Any) -> bool:
    return hasattr(part, "__dask_graph__")


class _Shelf(Parts):
    def __init__(self, spill: bool) -> None:
        self.spills, self.lock, self.files = spill, Lock(), Parts()

    def keep(self, frame: pl.DataFrame) -> Any:
        if not self.spills:
            return frame
        with self.lock:
            self.files.spill(frame)
            return self.files[-1]


def mapped(source: Log, work: Work) -> Sequence[Any]:
    """The work's result for each part that has rows, kept as parts."""
    sizes = source.query(lambda rows: rows.select(pl.len())).to_series()
    log = replace(
        source, parts=[part for part, size in zip(source.parts, sizes, strict=True) if size]
    )
    if on_dask(log.parts[0]):
        import dask

        task = dask.delayed(partial(_run, log.steps, lambda rows: work(rows.collect())), pure=False)
        return dask.persist(*map(task, log.parts))
    shelf = _Shelf(len(log.parts) > 1)
    shelf.extend(list(log._each_part(lambda rows: shelf.keep(work(rows.collect())))))
    return shelf


def regrouped(log: Log, place: pl.Expr, work: Work) -> Sequence[Any]:
    """`mapped`, once rows are dealt into new parts by their `place`, a number in [0, 1).

    Rows with the same place share a part, in the order that they had.
    """
    count = len(log.parts) if on_dask(log.parts[0]) else -(-len(log) // PART_ROWS)

    def deal(rows: pl.LazyFrame) -> list[pl.DataFrame]:
        frame = rows.with_columns((place * count).cast(pl.Int64).alias("ope:part")).collect()
        hands = frame.partition_by("ope:part", as_dict=True, include_key=False)
        return [hands.get((part,), frame.drop("ope:part").clear()) for part in range(count)]

    if on_dask(log.parts[0]):
        import dask

        task = dask.delayed(partial(_run, log.steps, deal), pure=False, nout=count)
        dealt = [task(part) for part in log.parts]
        parts = [dask.delayed(pl.concat)(list(hands)) for hands in zip(*dealt, strict=True)]
    else:
        shelf = _Shelf(count > 1)
        dealt = list(log._each_part(lambda rows: [shelf.keep(hand).lazy() for hand in deal(rows)]))
        parts = [pl.concat(hands) for hands in zip(*dealt, strict=True)]
    return mapped(replace(log, parts=parts, steps=()), work)
