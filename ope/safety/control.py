"""The control variate: a prediction of each row's outcome, made from earlier rows only (CUPED).

The rows are cut into blocks that double in length, and each block is predicted by a fit on all the
rows before it. So a row's prediction is the same at every later look, and the bet on it is fair.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from ope.core import Array
from ope.core.lift import ridge, shrinkage
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.sampling import scatter
from ope.data.schema import COUNT, REWARD, ROW, TIME
from ope.models.encoding import Encoder
from ope.models.reward import RewardModel, fit_reward_model, needs_fitting
from ope.safety.requirements import Requirement

SIZES = 50 * 2 ** np.arange(11)  # the rows behind each fit. The last fit serves all later rows.
MOST_FEATURES = 500
ROWS_A_FEATURE = 30  # with so many, a fit hardly follows the noise of its own rows


class Control:
    """Each column's fit for each block. The first block has none, and nothing is bet on it.

    Attributes:
        order: What the rows are sorted by.
        starts: Each later block's first time + i draw. NumPy sorts those by both parts.
        encoder: That of the context.
        models: Each block's reward model, which serves the goal in place of the context.
        by_action: Whether the model's prediction may depend on the action, as in DR.
        fits: By column, (blocks, then all rows) x (the mean, an intercept, the slopes).
    """

    def __init__(self, log: Log, needs: list[Requirement], model: Any, by_action: bool) -> None:
        """Fit on the earliest rows. An unfitted `model` is fitted for every other block."""
        # Rows of one time are shuffled, since a file may be sorted by anything, even the action.
        time = pl.col(TIME).to_physical() if TIME in log.columns else pl.col(ROW) * 0
        self.order = [time.cast(pl.Float64).alias("time"), scatter(pl.col(ROW) + 2**21)]
        context = [log.column(name) for name in log.context]
        needed = {ROW, *context, *(n.column for n in needs), *{TIME, COUNT} & {*log.columns}}
        frame = log.frame.select(needed) if model is None else log.frame
        rows = frame.bottom_k(int(SIZES[-1]) + 1, by=self.order).sort(self.order).collect()
        sizes, unfitted = SIZES[rows.height > SIZES], needs_fitting(model)
        self.models: list[RewardModel | None] = [None if unfitted else model] * (len(sizes) + 1)
        for block in range(4, len(self.models), 2) if unfitted else ():
            early = log.with_frame(rows.head(sizes[block - 1]).sort(ROW).lazy())
            self.models[block:] = [fit_reward_model(early, model)] * len(self.models[block:])
        self.starts = rows.select(self.order).to_numpy()[sizes] @ [1, 1j]
        self.encoder, self.by_action = _encoder(rows, context), by_action
        self.fits: dict[str, Array] = {}
        count = rows[COUNT].to_numpy() if COUNT in rows else np.ones(rows.height)
        for column in {need.column for need in needs}:
            inputs = self.encoder.transform(rows)
            if column == REWARD and any(self.models):
                found = log.with_frame(rows.sort(ROW).lazy()).reduce(self._logged)
                inputs = np.concatenate(found)[rows[ROW].arg_sort().arg_sort()]
            self.fits[column] = _fits(inputs, rows[column].to_numpy(), count, sizes)

    def blocks(self, chunk: Chunk) -> Array:
        """Each row's block."""
        places = chunk.once(self, lambda c: c.frame.select(self.order).to_numpy() @ [1, 1j])
        return chunk.once(self.starts, lambda _: self.starts.searchsorted(places, "right"))

    def predict(self, chunk: Chunk, column: str) -> tuple[Array, Array]:
        """What the context adds to the log's mean, and the prediction from earlier rows alone.

        Each is rows x 1, or rows x actions if it comes from a model that may tell them apart.
        """
        blocks, fits = self.blocks(chunk), self.fits[column]
        if column == REWARD and any(self.models):
            added = np.nan_to_num(fits[blocks, 1:2] + fits[blocks, 2:] * self._table(chunk))
            return added, fits[blocks, :1] + added
        inputs = chunk.once(self.encoder, lambda c: self.encoder.transform(c.frame))
        each = fits[blocks.min() :, 1] + inputs @ fits[blocks.min() :, 2:].T
        added = np.take_along_axis(each, blocks[:, None] - blocks.min(), axis=1)
        enough = SIZES[max(len(self.starts) - 1, 0)] >= ROWS_A_FEATURE * self.encoder.width
        return each[:, -1:] if enough else added, fits[blocks, :1] + added

    def _table(self, chunk: Chunk) -> Array:
        """The model's predictions, for each action or averaged. NaN before the first model."""
        blocks, table = self.blocks(chunk), np.full((len(chunk), chunk.width), np.nan)
        for block in np.unique(blocks):
            if model := self.models[block]:
                table[blocks == block] = model.rewards(chunk.where(blocks == block))
        return table if self.by_action else table.mean(1, where=chunk.available, keepdims=True)

    def _logged(self, chunk: Chunk) -> list[Array]:
        return [chunk.logged(self._table(chunk)) if self.by_action else self._table(chunk)[:, 0]]


def _encoder(rows: pl.DataFrame, context: list[str]) -> Encoder:
    """The narrowest columns that fit. Ids and lists with a value for each offer are left out."""
    flat = [rows[name] for name in context if not rows[name].dtype.is_nested()]
    widths = {each.name: 1 if each.dtype.is_numeric() else each.n_unique() for each in flat}
    kept = np.cumsum(sorted(widths.values())).searchsorted(MOST_FEATURES, "right")
    return Encoder.fit(rows, sorted(widths, key=widths.__getitem__)[:kept])


def _fits(inputs: Any, outcome: Array, count: Array, sizes: Array) -> Array:
    """The fit on the first rows, for each size. `inputs` are features or one model's predictions.

    A fit is shrunk as the one before it should have been on the latest block, which was new to it.
    So features or a model that predict nothing add next to no noise.
    """
    is_model, fits, last = inputs.ndim == 1, [], None
    for size in [*sizes, len(outcome)]:
        x, weight = inputs[:size, None] if is_model else inputs[:size], count[:size]
        mean = np.average(outcome[:size], weights=weight)
        y = outcome[:size] - mean
        fit = np.array([-mean, 1]) if is_model else ridge(x, y, weight / weight.mean())
        last, new = fit if last is None or is_model else last, slice(size // 2, size)
        kept = shrinkage(np.nan_to_num(last[0] + x[new] @ last[1:]), y[new], weight[new])
        fits.append(np.r_[mean, kept * fit])
        last = fit
    return np.array([fits[0], *fits])
