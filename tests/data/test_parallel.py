"""Work on parts keeps its order, and doesn't run far ahead of whoever takes the results."""

import time

import dask

from ope.data.parallel import MOST_THREADS, each_part


def test_results_do_not_pile_up():
    started = []
    results = each_part(lambda part: started.append(part) or part, range(100))
    assert next(results) == 0
    time.sleep(0.05)
    assert len(started) <= 2 * MOST_THREADS
    assert list(results) == list(range(1, 100))


def test_dask_gives_back_one_merged_result():
    parts = [dask.delayed(k) for k in range(7)]
    found = each_part(lambda k: None if k == 2 else [k], parts, "sync", merged=True)
    assert list(found) == [[0, 1, 3, 4, 5, 6]]
