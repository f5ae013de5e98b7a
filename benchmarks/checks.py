"""How often the checks of a log raise a false alarm, and how often they catch a fault.

Usage: python benchmarks/checks.py [RUNS]. The kinds of log are those of the tests, on other seeds.
"""

import re
import sys
from pathlib import Path

import ope
from ope.evaluation.checks import faults
from ope.obd import CAMPAIGNS, LOGGERS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "evaluation"))
from test_checks import BROKEN, SOUND, found

SIZES = [100, 600, 3000, 3000, 20_000]


def main(runs: int) -> None:
    seeds = range(1000, 1000 + runs)
    for kind, make in SOUND.items():
        alarms = sum(bool(found(make, seed, SIZES[seed % len(SIZES)])) for seed in seeds)
        print(f"False alarms, {kind}: {alarms} of {runs}")
    logs = [ope.load_obd(campaign, logger=logger) for campaign in CAMPAIGNS for logger in LOGGERS]
    logs += [part for log in logs for part in log.split(0.7)]
    print(f"False alarms, Open Bandit: {sum(bool(faults(log)) for log in logs)} of {len(logs)}")
    for kind, (make, cause) in BROKEN.items():
        for rows in (500, 3000):
            messages = [found(make, seed, rows) for seed in seeds[::2]]
            named = sum(bool(re.search(cause, message)) for message in messages)
            caught = sum(map(bool, messages))
            print(f"{kind}, {rows} rows: {caught} of {len(messages)} caught, {named} by the cause")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
