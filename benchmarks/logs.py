"""Generated logs for the speed benchmark, written a block at a time: python logs.py PATH."""

import sys
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from ope.obd import fetch

BLOCK = 100_000
START = np.datetime64("2019-11-24T00:00:00", "us")
USER_LEVELS = (4, 6, 9, 9)  # of OBD's four user features


def _decisions(rng: np.random.Generator, first: int, rows: int, actions: int) -> pl.DataFrame:
    """OBD's leading columns under a uniform logger, all but the click."""
    place = np.arange(first, first + rows)
    time = pl.Series(START + place * 48_000 + rng.integers(48_000, size=rows))
    return pl.DataFrame(
        {
            "": place,
            "timestamp": time.dt.strftime("%Y-%m-%d %H:%M:%S%.6f+00:00"),
            "item_id": rng.integers(actions, size=rows),
            "position": rng.integers(1, 4, size=rows),
            "click": 0,
            "propensity_score": 1 / actions,
        }
    )


def _clicks(rng: np.random.Generator, frame: pl.DataFrame, effect: np.ndarray) -> pl.DataFrame:
    """Clicks at about 0.5%, more on some items and where the context's `effect` is high."""
    logits = -5.4 + 0.4 * np.sin(frame["item_id"].to_numpy()) + effect
    clicked = rng.random(len(logits)) < 1 / (1 + np.exp(-logits))
    return frame.with_columns(click=clicked.astype(int))


def obd_shaped(rng: np.random.Generator, first: int, rows: int, actions: int = 80) -> pl.DataFrame:
    """Four hashed user features with few levels, and 80 affinities that are nearly all zero."""
    frame, columns, effect = _decisions(rng, first, rows, actions), {}, np.zeros(rows)
    for j, levels in enumerate(USER_LEVELS):
        hashes = pl.Series([np.random.default_rng([j, k]).bytes(16).hex() for k in range(levels)])
        level = rng.geometric(0.4, size=rows) % levels
        columns[f"user_feature_{j}"] = hashes[level]
        effect += 0.1 * np.cos(level + j)
    for k in range(80):
        columns[f"user-item_affinity_{k}"] = rng.poisson(0.001, size=rows).astype(float)
    return _clicks(rng, frame.with_columns(**columns), effect)


def dense(rng: np.random.Generator, first: int, rows: int) -> pl.DataFrame:
    """Twenty continuous features: no two rows share a context."""
    x = rng.normal(size=(rows, 20)).round(5)
    frame = _decisions(rng, first, rows, 80).with_columns(**{f"x{j}": x[:, j] for j in range(20)})
    return _clicks(rng, frame, 0.3 * x[:, 0] - 0.2 * x[:, 1])


def shop(rng: np.random.Generator, first: int, rows: int) -> pl.DataFrame:
    """A log with something for every feature: users, countries, slates, bids and candidates."""
    x, action = rng.normal(size=(rows, 5)).round(4), rng.integers(10, size=rows)
    candidate = np.exp(x[:, :1] * np.linspace(-1, 1, 10))
    candidate = (candidate / candidate.sum(axis=1, keepdims=True)).round(6)
    chosen = candidate[np.arange(rows), action]
    place = np.arange(first, first + rows)
    columns = {
        "action": action,
        "reward": (rng.random(rows) < 0.05 + 0.3 * chosen).astype(int),
        "propensity": 0.1,
        "new_p": chosen,
        "visitor": place // 7,
        "country": rng.choice(["de", "fr", "it", "es", "pt", "nl"], size=rows),
        "page": place // 4,
        "nth": place % 4,  # named "slot", it would make every job ask for the episode
        "kind": action % 3,
        "returned": (place % 50 == action).astype(int),
        "sampled": 1 + place % 3,
        "bid": (10 * rng.random(rows)).round(4),
        "new_bid": (5 + x[:, 0]).round(4).clip(0, 10),
    }
    columns |= {f"x{j}": x[:, j] for j in range(5)} | {f"p_{k}": candidate[:, k] for k in range(10)}
    return pl.DataFrame(columns)


SHAPES: dict[str, Callable[..., pl.DataFrame]] = {
    "obd": obd_shaped,
    "dense": dense,
    "shop": shop,
    **{f"obd{k}": partial(obd_shaped, actions=k) for k in (100, 1_000, 10_000)},
}


def generate(path: Path) -> None:
    """Write the log that a name such as obd_1000.csv describes. small_0.csv is the real OBD."""
    shape, rows = path.stem.split("_")
    rng, partly = np.random.default_rng([2, int(rows)]), path.with_suffix(".part")
    with partly.open("wb") as file:
        if shape == "small":
            file.write(zipfile.ZipFile(fetch()).read("obp/dataset/obd/random/all/all.csv"))
        for first in range(0, int(rows), BLOCK):
            block = SHAPES[shape](rng, first, min(BLOCK, int(rows) - first))
            block.write_csv(file, include_header=first == 0, quote_style="never")
    partly.replace(path)


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
