"""by_hand_pandas.py in Polars: python by_hand_polars.py FORM LOG [EVENTS]."""

import json
import sys
from datetime import timedelta

import polars as pl

form, path, *events = sys.argv[1:]
rows = pl.scan_csv(path) if form == "csv" else pl.scan_parquet(path)
time = pl.col("timestamp")
if form == "long":
    sums = rows.group_by("request_id").agg(pl.col("shown", "propensity", "new_p").sum())
    errors = sums.select((pl.exclude("request_id").cast(pl.Float64) - 1).abs().max()).collect()
    assert max(errors.row(0)) < 1e-6
if form in ("long", "chosen"):
    rows = rows.filter("shown")
elif form == "events":
    window, orders = timedelta(days=3), pl.scan_parquet(events[0])
    latest = max(table.select(time.max()).collect().item() for table in (rows, orders))
    orders = orders.join(rows.select("request_id", start=time), on="request_id")
    in_time = orders.filter((time - pl.col("start")).is_between(timedelta(0), window))
    revenue = in_time.group_by("request_id").agg(reward=pl.col("revenue").sum())
    rows = rows.filter(time + window <= latest).join(revenue, on="request_id", how="left")

score = (pl.col("new_p") / pl.col("propensity") - 1) * pl.col("reward").fill_null(0)
users = rows.group_by("user_id").agg(total=score.sum(), rows=pl.len()).collect()
lift = users["total"].sum() / users["rows"].sum()
error = ((users["total"] - lift * users["rows"]) ** 2).sum() ** 0.5 / users["rows"].sum()
print(json.dumps({"lift": lift, "bound": lift - 1.645 * error}))
