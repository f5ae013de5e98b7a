"""Generated tables, as a warehouse exports them: python warehouse.py PATH [SEED]."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from pyarrow.parquet import ParquetWriter

GROUP = 500_000  # rows in a row group
ITEMS, OFFERS = 500, 10
START, SPAN = np.datetime64("2026-03-01", "us"), 30 * 86_400 * 10**6  # thirty days
APPEAL = np.linspace(-1, 1, ITEMS)


def _ids(prefix: str, numbers: np.ndarray) -> pl.Series:
    """Text that looks random, and is the same for the same number."""
    scrambled = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(8)
    return prefix + pl.Series(scrambled).cast(pl.String)


def _requests(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """Ids and times. There is a user for every three requests."""
    return pl.DataFrame(
        {
            "request_id": _ids("req-", place),
            "user_id": _ids("user-", rng.integers(total // 3, size=len(place))),
            "timestamp": START + (place * (SPAN / total)).astype("m8[us]"),
        }
    )


def _softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def lean(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """One row for each decision, with only the columns that a certificate needs."""
    tastes = np.random.default_rng(0).normal(size=(16, ITEMS)) / 2
    logger, candidate = _softmax(tastes), _softmax(tastes + APPEAL / 2)
    taste, action = rng.integers(16, size=len(place)), np.empty(len(place), int)
    for k, chances in enumerate(logger):
        action[taste == k] = rng.choice(ITEMS, (taste == k).sum(), p=chances)
    return _requests(rng, place, total).with_columns(
        action="sku-" + pl.Series(action).cast(pl.String),
        propensity=logger[taste, action],
        reward=(rng.random(len(place)) < 0.1 + 0.05 * APPEAL[action]).astype(int),
        new_p=candidate[taste, action],
    )


def wide(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """The same, with twenty features and a URL that nothing uses."""
    rows, unused = lean(rng, place, total), np.random.default_rng(place[0])
    features = unused.normal(size=(20, len(place))).astype(np.float32)
    url = _ids(
        "https://shop.example/search?page=1&session=", unused.integers(10**9, size=len(place))
    )
    return rows.with_columns(**{f"f{j}": x for j, x in enumerate(features)}, url=url)


def pages(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """Episodes of four decisions each."""
    rows = lean(rng, place, total).drop("user_id")
    return rows.with_columns(page=_ids("page-", place // 4), position=place % 4)


def offers(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """One row for each request and each of its ten items."""
    requests = place[::OFFERS] // OFFERS
    size = len(requests), OFFERS
    items = (rng.integers(ITEMS, size=(size[0], 1)) + rng.integers(1, 50, size).cumsum(1)) % ITEMS
    logits = rng.normal(size=size) / 2
    logger, candidate = _softmax(logits), _softmax(logits + APPEAL[items] / 2)
    taken = (logger.cumsum(axis=1)[:, :-1] < rng.random((size[0], 1))).sum(axis=1)
    shown = np.arange(OFFERS) == taken[:, None]
    rows = _requests(rng, requests, total // OFFERS)[np.arange(len(place)) // OFFERS]
    return rows.with_columns(
        action="sku-" + pl.Series(items.ravel()).cast(pl.String),
        shown=shown.ravel(),
        propensity=logger.ravel(),
        reward=(shown & (rng.random(size) < 0.1 + 0.05 * APPEAL[items])).ravel().astype(int),
        new_p=candidate.ravel(),
    )


def decisions(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """`lean`, with its rewards in `orders` instead."""
    return lean(rng, place, total).drop("reward")


def orders(rng: np.random.Generator, place: np.ndarray, total: int) -> pl.DataFrame:
    """One or two orders for each rewarded decision, some of them too late to count."""
    rows, own = lean(rng, place, total), np.random.default_rng(place[0])
    paid = np.flatnonzero(rows["reward"].to_numpy())
    paid = np.concatenate([paid, paid[::5]])
    lag = pl.Series(own.exponential(SPAN / 30, len(paid)).astype("m8[us]"))
    revenue = own.lognormal(3, 0.5, len(paid)).clip(max=100).round(2)
    events = rows[paid].select("request_id", pl.col("timestamp") + lag, revenue=revenue)
    return events.filter(pl.col("timestamp") < START + np.timedelta64(SPAN, "us")).sort("timestamp")


SHAPES: dict[str, Callable[..., pl.DataFrame]] = {
    shape.__name__: shape for shape in (lean, wide, pages, offers, decisions, orders)
}


def generate(path: Path, seed: int = 2) -> None:
    """Write the table that a name such as wide_4000000.parquet describes."""
    shape, total = path.stem.split("_")[0], int(path.stem.split("_")[1])
    rng, partly = np.random.default_rng([seed, total]), path.with_suffix(".part")
    starts = range(0, total, GROUP)
    groups = (SHAPES[shape](rng, np.arange(k, min(k + GROUP, total)), total) for k in starts)
    first = next(groups).to_arrow()
    with ParquetWriter(partly, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group.to_arrow())
    if path.suffix == ".csv":
        pl.scan_parquet(partly).collect().write_csv(partly)
    partly.replace(path)


if __name__ == "__main__":
    generate(Path(sys.argv[1]), *map(int, sys.argv[2:]))
