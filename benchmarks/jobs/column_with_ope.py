"""`evaluate` or `certify`, the candidate a column: python column_with_ope.py LOG FUNCTION."""

import json
import sys
import time

import pandas  # noqa: F401  (loaded here, so that the call's time is its work alone)

import ope

log, function = ope.read_log(sys.argv[1]), getattr(ope, sys.argv[2])
options = {"estimators": ["ips", "snips"]} if sys.argv[2] == "evaluate" else {}
log.column("candidate")
log.row_numbers()  # any query reads that column: the peer's time leaves out reading too
start = time.perf_counter()
result = function(log, "candidate", **options)
found = {"call seconds": time.perf_counter() - start}
if sys.argv[2] == "evaluate":
    found |= result.set_index("estimator")["value"].to_dict()
print(json.dumps(found))
