"""The least that any job on a CSV file must do: python parse_only.py LOG."""

import sys

import polars as pl

pl.read_csv(sys.argv[1])
