"""New parts from a log's parts, made a few at a time: on disk, or on Dask's workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import polars as pl

from ope.data.log import Log
from ope.data.parallel import each_part, on_dask
from ope.data.parts import Parts, load
from ope.read.store import Shelf

PART_ROWS = 250_000
ROUND_PARTS = 4  # how many parts' worth of rows are dealt before they are written, to spare files
PART = "ope:part"

Work = Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(eq=False)
class _OnCluster(Parts):
    origin: Any = None  # the cluster's client closes once these parts are gone


def mapped(log: Log, work: Work) -> Parts:
    """The work's result for each part that has rows."""
    sizes = log.query(lambda rows: rows.select(pl.len())).to_series()
    parts = [part for part, size in zip(log.parts, sizes, strict=True) if size]
    if on_dask(parts[0]):
        import dask

        task = dask.delayed(log.on_part(lambda rows: work(load(rows))), pure=False)
        return _on_cluster(log, list(map(task, parts)))
    keep = _keeper(spill=len(parts) > 1)
    return Parts(list(each_part(log.on_part(lambda rows: keep(work(load(rows)))), parts)))


def regrouped(log: Log, place: pl.Expr, work: Work) -> Parts:
    """`mapped`, once the rows are dealt into new parts by their `place`, a number in [0, 1).

    Rows with the same place share a part, in the order that they had.
    """
    parts = list(log.parts)
    count = len(parts) if on_dask(parts[0]) else -(-len(log) // PART_ROWS)

    def deal(rows: pl.LazyFrame) -> list[pl.DataFrame]:
        frame = load(rows.with_columns((place * count).cast(pl.Int64).alias(PART)))
        hands = frame.partition_by(PART, as_dict=True, include_key=False)
        empty = frame.drop(PART).clear()
        return [hands.get((part,), empty) for part in range(count)]

    if on_dask(parts[0]):
        import dask

        dealt = list(map(dask.delayed(log.on_part(deal), pure=False, nout=count), parts))
        stacks = [dask.delayed(pl.concat)(list(hands)) for hands in zip(*dealt, strict=True)]
        return mapped(replace(log, parts=_on_cluster(log, stacks), steps=()), work)
    keep = _keeper(spill=count > 1)
    at_once, rounds = max(1, len(parts) * ROUND_PARTS // count), []
    for start in range(0, len(parts), at_once):
        dealt = list(each_part(log.on_part(deal), parts[start : start + at_once]))
        rounds.append([keep(pl.concat(hands, rechunk=True)) for hands in zip(*dealt, strict=True)])
        dealt.clear()
    stacks = [pl.concat(hand.lazy() for hand in hands) for hands in zip(*rounds, strict=True)]
    return mapped(replace(log, parts=stacks, steps=()), work)


def _keeper(*, spill: bool) -> Callable[[pl.DataFrame], Any]:
    """A way to keep frames as parts, from any thread."""
    shelf = Shelf(0 if spill else inf)  # the allowance of memory is the log's own
    return lambda frame: shelf.keep(frame) if frame.height else frame


def _on_cluster(log: Log, tasks: list[Any]) -> Parts:
    import dask

    client = log.parts.client if isinstance(log.parts, Parts) else None
    return _OnCluster(list(dask.persist(*tasks, scheduler=client)), client=client, origin=log.parts)
