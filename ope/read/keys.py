"""Finding rows by the hashes of their keys."""

import numpy as np

from ope.core import Array


class KeyIndex:
    def __init__(self, keys: Array) -> None:
        self.keys, self.order = keys, np.argsort(keys)
        self.sorted = keys[self.order]

    def repeats(self) -> Array:
        """The rows whose key another row has too, in order."""
        same = np.flatnonzero(self.sorted[1:] == self.sorted[:-1])
        return np.union1d(self.order[same], self.order[same + 1])

    def places(self, wanted: Array) -> Array:
        """The row that has each of these keys, or -1."""
        found = np.full(len(wanted), -1)
        if len(self.keys) and len(wanted):
            start = self.order[self.sorted[:-1].searchsorted(wanted[0])]
            if np.array_equal(self.keys[start : start + len(wanted)], wanted):  # as in a long log
                return np.arange(start, start + len(wanted))
            order = np.argsort(wanted)  # searching in order is several times as fast
            at = self.sorted[:-1].searchsorted(wanted[order])
            found[order] = np.where(self.sorted[at] == wanted[order], self.order[at], -1)
        return found
