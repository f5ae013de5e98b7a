"""vw-estimators' 95% intervals, served to `safety.py` from an environment of their own.

Each input line holds the kinds wanted, and rows as [propensity, reward, probability, count].
"""

import json
import operator
import sys
from functools import lru_cache, reduce
from typing import Any

from estimators.bandits import clopper_pearson, cressieread, gaussian

KINDS = {"gaussian": gaussian, "clopper_pearson": clopper_pearson, "cressieread": cressieread}


@lru_cache(maxsize=20_000)
def copies(kind: str, row: tuple[float, ...], doublings: int) -> Any:
    """An interval that has seen the row 2**doublings times, built with the library's own `+`."""
    if doublings:
        half = copies(kind, row, doublings - 1)
        return half + half
    interval = KINDS[kind].Interval()
    interval.add_example(*row)
    return interval


def interval(kind: str, cells: list[list[float]]) -> list[float]:
    parts = [
        copies(kind, tuple(row), bit)
        for *row, count in cells
        for bit in range(int(count).bit_length())
        if int(count) >> bit & 1
    ]
    low, high = reduce(operator.add, parts).get(0.05)
    return [0.0, 1.0] if low is None else [float(low), float(high)]


if __name__ == "__main__":
    for line in sys.stdin:
        kinds, cells = json.loads(line)
        print(json.dumps([interval(kind, cells) for kind in kinds]), flush=True)
