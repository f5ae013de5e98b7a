"""A table of events gives the right rewards on the decisions that are kept, or it is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ope

START, DAY = np.datetime64("2026-03-02", "us"), 86_400 * 10**6
ON = {"on": "request_id", "reward": "revenue"}


def traffic(seed, *, decisions=4000, rate=0.2, days=28, rhythm=None, lag=0.3):
    """Decisions and all of their orders, in days. A rhythm moves visits, buying or the orders."""
    rng = np.random.default_rng(seed)
    when = rng.uniform(0, days, 3 * decisions)
    quiet = (when % 1 < 0.35) | (when % 7 >= 5)
    if rhythm == "visits":
        when = when[~quiet | (rng.random(len(when)) < 0.03)]
    when = np.sort(when[:decisions])
    quiet = (when % 1 < 0.35) | (when % 7 >= 5)
    buyers = np.flatnonzero(
        rng.random(len(when)) < rate * np.where(quiet & (rhythm == "buying"), 0.1, 1)
    )
    buyers = np.concatenate([buyers, buyers[::7]])
    paid = when[buyers] + rng.exponential(lag, len(buyers))
    if rhythm == "office hours":  # orders are booked on the next working morning
        paid = np.where(paid % 7 >= 5, np.ceil(paid / 7) * 7, paid)
        paid = np.where(paid % 1 < 0.35, paid // 1 + rng.uniform(0.35, 0.5, len(paid)), paid)
    rows = pl.DataFrame({"request_id": np.arange(len(when)), "day": when, "action": "a"})
    revenue = rng.uniform(5, 50, len(buyers))
    return rows, pl.DataFrame({"request_id": buyers, "day": paid, "revenue": revenue})


def read(rows, orders, window=3, **options):
    def dated(table):
        time = START + (table["day"].to_numpy() * DAY).astype("m8[us]")
        return table.drop("day").with_columns(timestamp=time)

    window = window and f"{window * 24:.0f}h"
    return ope.read_log(
        dated(rows), events=dated(orders), propensity=1.0, window=window, **ON | options
    )


def truth(rows, orders, window=3):
    lag = orders["day"] - rows["day"].gather(orders["request_id"])
    counted = orders.filter(lag.is_between(0, window))
    return np.bincount(counted["request_id"], counted["revenue"], rows.height)


def exported(orders, days=28):
    return orders.filter(pl.col("day") < days)


def spoiled(rng, rows, orders):
    """The export with one seeded fault."""
    day, (start, length) = pl.col("day"), rng.uniform([4, 2], [16, 8])
    one = pl.int_range(pl.len()) == int(rng.integers(orders.height))
    return [
        (rows, orders.filter(day > start)),
        (rows, orders.filter(day < start + length)),
        (rows, orders.filter((day < start) | (day == day.max()))),
        (rows, orders.filter(~day.is_between(start, start + length))),
        (rows, orders.filter(~(day // 1).is_in([start // 1, (start + length) // 1]))),
        (rows, pl.concat([orders, orders[:1].with_columns(day + 60)])),
        (
            pl.concat([rows, rows[:1].with_columns(request_id=pl.lit(-1, pl.Int64), day=60.0)]),
            orders,
        ),
        (rows, pl.concat([orders, orders.filter(one).with_columns(day - 20_000)])),
        (rows, pl.concat([orders, orders])),
        (rows, pl.concat([orders, orders.filter(day.is_between(start, start + 1))])),
        (rows, orders.with_columns(day - rng.integers(1, 12) / 24)),
        (rows, orders.with_columns(day + 30 + length)),
        (rows, orders.clear()),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_cut_repeated_or_shifted_export_gives_right_rewards_or_a_refusal(seed):
    rng = np.random.default_rng(seed)
    rows, orders = traffic(seed, decisions=8000, lag=[0.01, 0.3, 1, 0.1][seed])
    expected, kept = truth(rows, orders), []
    for decided, events in spoiled(rng, rows, exported(orders)):
        try:
            found = read(decided, events).to_pandas()
        except ope.InputError:
            kept.append(0)
            continue
        assert found.revenue.to_numpy() == pytest.approx(expected[found.index])
        kept.append(len(found))
    assert all(kept[:8]) and not any(kept[8:])  # a cut loses only the decisions that it touches


@pytest.mark.parametrize("rhythm", [None, "visits", "buying", "office hours"])
def test_quiet_nights_weekends_and_rare_events_are_no_fault(rhythm):
    for seed, rate in enumerate([0.002, 0.01, 0.05, 0.3, 0.9]):
        rows, orders = traffic(seed, rate=rate, rhythm=rhythm, lag=[0.01, 1][seed % 2])
        orders = exported(orders)
        closed = rows["day"] <= max(rows["day"].max(), orders["day"].max()) - 3
        assert len(read(rows, orders)) == closed.sum()


def test_what_is_left_out_is_counted_and_dated():
    rows, orders = traffic(0)
    log = read(rows, exported(orders).filter(pl.col("day") > 14))
    late = (rows["day"] < orders.filter(pl.col("day") > 14)["day"].min()).sum()
    assert log.notes[0].startswith(f"{late:,} of the 4,000 decisions are left out: no event is")
    assert "from 2026-03-02 00:" in log.notes[0]
    assert "to 2026-03-16 0" in log.notes[0]


@pytest.mark.parametrize("window", [3, False])
def test_orders_from_before_the_exposure_do_not_count(window):
    rows, orders = traffic(1)
    rng = np.random.default_rng(1)
    users = rng.integers(rows.height, size=3000)
    before = pl.DataFrame({"request_id": users, "day": rng.uniform(-30, 28, 3000), "revenue": 9.0})
    orders = exported(pl.concat([orders, before]))
    found = read(rows, orders, window).to_pandas()
    expected = truth(rows, orders, window or np.inf)[found.index]
    assert found.revenue.to_numpy() == pytest.approx(expected)
    assert len(found) > 3500


@pytest.mark.parametrize(
    ("scale", "shift"), [(1000, 0), (1 / 1000, 0), (1, 9 * 3600), (1, -5 * 3600)]
)
def test_other_units_or_another_zone_are_named(scale, shift):
    rows, orders = traffic(2, lag=0.002)
    seconds = (pl.col("day") * 86_400 + 1.77e9).alias("time")
    orders = orders.select("request_id", "revenue", seconds * scale + shift)
    with pytest.raises(ope.InputError, match="time zone and other units"):
        ope.read_log(rows.with_columns(seconds), events=orders, propensity=1.0, window=3600, **ON)


def test_keys_of_another_type_are_named():
    rows, orders = traffic(3, decisions=450)
    key = pl.col("request_id")
    with pytest.raises(ope.InputError, match=r"and [1-9]\d of those would but for leading zeros"):
        read(rows.with_columns(key.cast(str).str.zfill(3)), orders)
    long = key * 7919 + 2**60
    with pytest.raises(ope.InputError, match="lost digits as a float"):
        read(rows.with_columns(long), orders.with_columns(long.cast(float)))
    with pytest.raises(ope.InputError, match=r"match no decision.*keep only their events"):
        read(rows.gather_every(10), orders)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_header_and_no_events_is_empty(kind, tmp_path):
    rows, orders = traffic(0, decisions=50)
    getattr(orders.clear(), f"write_{kind}")(tmp_path / "orders")
    with pytest.raises(ope.InputError, match="orders: it is empty"):
        ope.read_log(rows, events=tmp_path / "orders", propensity=1.0, **ON)


def test_a_full_refund_leaves_nothing():
    cents = np.random.default_rng(0).integers(1, 5000, (200, 2))
    amounts = np.column_stack([cents, -cents.sum(axis=1)]).ravel() / 100
    orders = {"request_id": np.arange(200).repeat(3), "revenue": amounts}
    rows = {"request_id": range(200), "action": "a"}
    log = ope.read_log(rows, events=orders, propensity=1.0, reward_range=(0, 100), **ON)
    assert log.observed_range == (0, 0)


def test_a_row_for_each_exposure_is_told_to_keep_the_first():
    exposures = pd.DataFrame({"request_id": [1, 1, 2], "action": list("aab")})
    with pytest.raises(ope.InputError, match="keep each user's first exposure"):
        ope.read_log(exposures, events={"request_id": [1], "revenue": [5]}, propensity=0.5, **ON)


def test_a_late_blank_line_does_not_use_up_a_stream_of_events(tmp_path, small_batches):
    lines = [f"{k},a" for k in range(100)]
    (tmp_path / "log.csv").write_text("\n".join(["request_id,action", *lines, "", "100,a"]))
    orders = pl.DataFrame({"request_id": [100], "revenue": 5}).to_arrow().to_reader()
    log = ope.read_log(tmp_path / "log.csv", events=orders, propensity=1.0, **ON)
    assert log.to_pandas().revenue.tolist() == [0] * 100 + [5]


@pytest.mark.parametrize("missing", [(0, 0), (0, 4), (8, 10)])
def test_episodes_are_left_out_whole_and_whatever_their_length(missing):
    """Half of the episodes have a second step, three days after the first."""
    rng, count = np.random.default_rng(0), 20_000
    first = pl.DataFrame({"episode": np.arange(count), "day": rng.uniform(0, 25, count)})
    second = first[: count // 2].with_columns(pl.col("day") + 3)
    rows = pl.concat([first, second]).with_columns(action=pl.lit("a")).with_row_index("request_id")
    orders = rows.sample(fraction=0.3, seed=0).select("request_id", pl.col("day") + 0.1, revenue=1)
    orders = orders.filter(~pl.col("day").is_between(*missing))
    kept = read(rows, exported(orders), episode="episode").to_pandas()
    steps = kept.groupby(kept.episode.astype(int)).size()
    assert (steps == 1 + (steps.index < count // 2)).all()
    assert len(steps) > count / 2 and steps.mean() == pytest.approx(1.5, abs=0.01)
    assert kept.revenue.mean() == pytest.approx(0.3, abs=0.01)
