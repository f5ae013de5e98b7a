"""Pseudo-random samples and folds that are the same on every machine and in any chunk."""

import polars as pl

from ope.data.roles import EPISODE, ROW
from ope.data.schema import Schema


def scatter(number: pl.Expr) -> pl.Expr:
    """A number in [0, 1) that looks random, and is the same on every machine and in any chunk."""
    golden = number.cast(pl.Float64) * 0.6180339887498949 % 1
    return (golden * golden * 7919 * 104729) % 1


def fold_of(schema: Schema, folds: int) -> pl.Expr:
    """Each row's fold, for cross-fitting. The rows of a user or an episode share one."""
    if schema.unit == ROW:
        return (scatter(pl.col(ROW)) * folds).cast(pl.Int64)
    return (unit_key(schema) % folds).cast(pl.Int64)


def unit_key(schema: Schema) -> pl.Expr:
    """A 64-bit number that stands for each row's independent unit."""
    unit = pl.col(schema.unit)
    return (unit.cast(pl.String) if schema.unit == EPISODE else unit).hash()
