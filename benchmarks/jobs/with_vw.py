"""IPS and SNIPS with intervals, the candidate a column: python with_vw.py LOG INTERVALS."""

import csv
import json
import sys
import time
from pathlib import Path

from estimators.bandits import cressieread, cs, gaussian, ips, snips

with Path(sys.argv[1]).open(newline="") as file:
    reader = csv.reader(file)
    next(reader)
    rows = [(float(p), float(reward), float(new)) for _, reward, p, new in reader]

start = time.perf_counter()
values = {"ips": ips.Estimator(), "snips": snips.Estimator()}
asymptotic = sys.argv[2] == "asymptotic"
intervals = [gaussian.Interval(), cressieread.Interval()] if asymptotic else [cs.Interval()]
everything = [*values.values(), *intervals]
for row in rows:
    for estimator in everything:
        estimator.add_example(*row)
for interval in intervals:
    interval.get(0.05)
found = {name: estimator.get() for name, estimator in values.items()}
print(json.dumps(found | {"call seconds": time.perf_counter() - start}))
