"""What policies and reward models share: a number for each row and action."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.contexts import Contexts
from ope.data.log import Log
from ope.data.schema import ACTION, AVAILABLE, COUNT, REWARD, Schema

if TYPE_CHECKING:
    import pandas as pd

    from ope.models.leaks import Fingerprint


Source = Log | Contexts  # either reads a column only once it is asked for


class Predictor:
    """A policy or a reward model."""

    labels: tuple[str, ...] = ()  # the actions that it knows, whether or not a log does
    seen: tuple[Fingerprint, ...] = ()  # the rows that it was fitted on
    roles: Mapping[str, str] = {}  # what their log called each role's column

    def bind(self, source: Source) -> Any:
        """Ask the source for the columns that this reads, and return what will answer there.

        A subclass that overrides this also promises to follow a chunk whose columns are offers.
        """
        raise NotImplementedError

    def _over(self, rows: Any, roles: Mapping[str, str], offers: str | None) -> tuple[Any, Source]:
        """This, bound to a log or to new contexts."""
        if isinstance(rows, Log):
            bound = self.bind(rows)
            return bound, rows.widen(bound.labels)
        roles = {**roles, AVAILABLE: offers} if offers else roles
        contexts = Contexts(rows, roles, self.labels if self.seen else ())
        return self.bind(contexts), contexts


class RewardModel(Predictor):
    """Predicted rewards. `fit_reward_model` makes one; a subclass need only write `rewards`."""

    lower_is_better = False  # what it predicts is a cost
    knows_new_items = False  # it can tell actions apart that it wasn't fitted on

    def rewards(self, chunk: Chunk) -> Array:
        """Predict the mean reward of every action in some rows.

        Args:
            chunk: The rows. `chunk["name"]` is a column, and `chunk.labels` names the actions.

        Returns:
            An array of rows x actions, in the order of `chunk.labels`.

        Raises:
            NotImplementedError: Unless a subclass writes it.
        """
        raise NotImplementedError

    def bind(self, source: Source) -> RewardModel:
        source.read_all()
        return _ModelByLabel(self) if AVAILABLE in source.columns else self

    def predict(self, rows: Any, *, available: str | None = None) -> pd.DataFrame:
        """The prediction for every action in each row of a log, or of new contexts.

        Args:
            rows: A log, a DataFrame with a row for each request, or one request as a dict.
            available: The contexts' column that lists the items on offer.

        Returns:
            A table with a column for each action. Where items have features of their own, or come
            from a large catalogue, those that aren't on offer are NaN.

        Raises:
            InputError: If a column that the model reads is missing, or holds the wrong type.
        """
        roles = {r: n for r, n in self.roles.items() if r != AVAILABLE or self.knows_new_items}
        model, source = self._over(rows, roles, available)

        def table(chunk: Chunk) -> Array:
            rewards = spread(chunk, model.rewards(chunk))
            if not (chunk.slots or self.knows_new_items):
                return rewards
            return np.where(spread(chunk, chunk.available), rewards, np.nan)

        return as_table(source, model.labels, table)

    def score(self, log: Log) -> dict[str, float]:
        """The error on a log's rows, beside that of predicting their mean reward for every row.

        Args:
            log: Rows that the model wasn't fitted on.

        Returns:
            `mse`, `constant_mse` and `skill`, which is R², the share of the constant's squared
            error that the model removes. For clicks, also `log_loss`, `constant_log_loss` and
            `roc_auc`.

        Raises:
            InputError: If the log lacks a column that the model reads.
        """
        from sklearn import metrics

        model, count = self.bind(log), row_weights(log)
        reward = log.select(REWARD)[REWARD].to_numpy()
        predicted = each_row(log.widen(model.labels), lambda c: c.logged(model.rewards(c)))
        constant = np.full(len(reward), np.average(reward, weights=count))

        def measure(metric: Callable[..., float], predictions: Array) -> float:
            return float(metric(reward, predictions, sample_weight=count))

        error = measure(metrics.mean_squared_error, predicted)
        variance = measure(metrics.mean_squared_error, constant) if np.ptp(reward) else 0.0
        skill = 1 - error / variance if variance else np.nan
        found = {"mse": error, "constant_mse": variance, "skill": skill}
        if log.binary and variance:
            found["log_loss"] = measure(metrics.log_loss, predicted.clip(0, 1))
            found["constant_log_loss"] = measure(metrics.log_loss, constant)
            found["roc_auc"] = measure(metrics.roc_auc_score, predicted)
        return found


class _ModelByLabel(RewardModel):
    """A model that knows only rows x labels, on a log whose chunks may be rows x offers."""

    def __init__(self, model: RewardModel) -> None:
        self.model, self.labels, self.seen = model, model.labels, model.seen
        self.lower_is_better = model.lower_is_better

    def rewards(self, chunk: Chunk) -> Array:
        return chunk.once((self.model, "by label"), lambda c: c.from_labels(self.model.rewards))


def roles_of(schema: Schema) -> dict[str, str]:
    """The user's names for the columns with a role that choosing an action depends on."""
    wanted = [ACTION, *({AVAILABLE} & {*schema.columns}), *schema.context]
    roles = (column for column in wanted if column.startswith("ope:"))
    return {role: schema.names.get(role, schema.name(role)) for role in roles}


def listed_context(log: Log) -> list[str]:
    """The context columns that describe each item on offer."""
    types = log.frame.collect_schema() if AVAILABLE in log.columns else {}
    return [column for column in log.context if column in types and types[column].is_nested()]


def each_row(log: Log, compute: Callable[[Chunk], Array]) -> Array:
    """Something that is computed for the rows of each chunk, for all the rows of a log."""
    return np.concatenate(log.reduce(lambda chunk: [compute(chunk)]))


def row_weights(log: Log, weigh: Callable[[Chunk], Array] | None = None) -> Array | None:
    """The log's own row weights times any others, or None if every row counts the same."""
    own = log.select(COUNT)[COUNT].to_numpy() if COUNT in log.columns else None
    return own if weigh is None else each_row(log, weigh) * (1 if own is None else own)


def spread(chunk: Chunk, matrix: Array) -> Array:
    """A chunk's matrix as rows x labels."""
    table = chunk.by_label(matrix)
    return np.asarray(table.toarray() if chunk.slots else table)


def as_table(source: Source, labels: Sequence[str], rows: Callable[[Chunk], Array]) -> pd.DataFrame:
    """Gather rows x labels from every chunk into one DataFrame."""
    import pandas as pd

    if isinstance(source, Log):
        columns = pd.Index([*source.actions, *source.schema.extra_labels])
        return pd.DataFrame(each_row(source, rows), source.row_labels(), columns, copy=False)
    chunks = source.chunks(labels)
    table, columns = np.concatenate([*map(rows, chunks)]), as_actions(chunks[0].labels).view()
    return pd.DataFrame(table, source.schema.index, columns, copy=False)


@lru_cache(maxsize=16)
def as_actions(labels: tuple[str, ...]) -> pd.Index:
    """Labels as the user wrote them."""
    import pandas as pd

    return pd.Index(Schema((), labels=labels).actions)
