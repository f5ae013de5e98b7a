"""Finding rows by the hashes of their keys."""

from functools import cached_property

import numpy as np

from ope.core import Array


class KeyIndex:
    def __init__(self, keys: Array) -> None:
        self.keys, self.sorted = keys, np.sort(keys)

    @cached_property
    def order(self) -> Array:
        """The rows, by key. This takes several times as long as `sorted`."""
        return np.argsort(self.keys)

    def repeats(self) -> Array:
        """The rows whose key another row has too, in order."""
        same = np.flatnonzero(self.sorted[1:] == self.sorted[:-1])
        return np.union1d(self.order[same], self.order[same + 1]) if len(same) else same

    def places(self, wanted: Array, near: int = 0) -> Array:
        """The row that has each of these keys, or -1. They may be those from row `near` on."""
        for start in (near, near + 1):
            if np.array_equal(self.keys[start : start + len(wanted)], wanted):
                return np.arange(start, start + len(wanted))
        found = np.full(len(wanted), -1)
        if len(self.keys):
            order = np.argsort(wanted)  # searching in order is several times as fast
            at = self.sorted[:-1].searchsorted(wanted[order])
            found[order] = np.where(self.sorted[at] == wanted[order], self.order[at], -1)
        return found
