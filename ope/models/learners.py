"""scikit-learn estimators: the ready-made ones, and what any of them can find for itself."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from ope.core import Array
from ope.errors import InputError, Option
from ope.models.encoding import row_products


def preset(name: str, binary: bool) -> Any:
    """A ready-made estimator."""
    if name == "constant":
        from sklearn.dummy import DummyRegressor

        return DummyRegressor()
    if name == "boosted":
        from ope.models.boosting import Boosted

        return Boosted(classify=binary)
    from sklearn.linear_model import LogisticRegression, Ridge

    return LogisticRegression(max_iter=200) if binary or name == "logistic" else Ridge()


def innermost(estimator: Any) -> Any:
    """The learner at the end of a pipeline, or inside a search or another wrapper."""
    inner = estimator[-1] if isinstance(estimator, Pipeline) else _inner(estimator)
    return estimator if inner is None else innermost(inner)


def _inner(wrapper: Any) -> Any:
    return getattr(wrapper, "estimator", getattr(wrapper, "regressor", None))


def grows_trees(estimator: Any) -> bool:
    """Whether it splits on values, so that a category is better as one number than as many."""
    learner = innermost(estimator)
    return hasattr(type(learner), "feature_importances_") or hasattr(learner, "max_leaf_nodes")


def needs_products(estimator: Any) -> bool:
    """Whether it might only add up its inputs' effects, and so miss who likes which action."""
    if grows_trees(estimator):
        return False
    learner = innermost(estimator)
    curved = hasattr(learner, "hidden_layer_sizes") or hasattr(learner, "n_neighbors")
    kernel = getattr(learner, "kernel", "linear") != "linear"
    return not (curved or kernel or get_tags(learner).no_validation)  # as a dummy ignores inputs


def takes_sparse(estimator: Any) -> bool:
    """Whether it can be fitted on a sparse matrix."""
    return bool(get_tags(estimator).input_tags.sparse)


def encodes(estimator: Any) -> bool:
    """Whether it holds, at any depth, a step that picks or encodes columns itself."""
    steps = (part for part in estimator.get_params().values() if isinstance(part, TransformerMixin))
    return any(hasattr(s, "transformers") or get_tags(s).input_tags.categorical for s in steps)


def fit_weighted(estimator: Any, inputs: Any, target: Array, weights: Array | None) -> Any:
    """Fit, and pass any weights on to the step that learns."""
    given = {} if weights is None else {_weights_keyword(estimator): weights}
    try:
        return estimator.fit(inputs, target, **given)
    except (TypeError, ValueError) as error:  # a search reports its fits' errors as the second
        if "sample_weight" not in str(error):
            raise
        fault = f"The rows have weights, which {type(innermost(estimator)).__name__} can't take."
        other = Option("reward_model", blank="NAME", python="estimator")
        raise InputError(f"{fault} Choose another {other}.") from error


def _weights_keyword(estimator: Any) -> str:
    """A pipeline wants its last step's name in front. A search passes the keyword on as it is."""
    if isinstance(estimator, Pipeline):
        return f"{estimator.steps[-1][0]}__{_weights_keyword(estimator[-1])}"
    takes = _inner(estimator) is None or has_fit_parameter(estimator, "sample_weight")
    return "sample_weight" if takes else _weights_keyword(_inner(estimator))


def with_products(estimator: Any, action: str) -> Any:
    """A pipeline whose last step also gets each of its inputs times each action's indicator."""
    if not isinstance(estimator, Pipeline) or not encodes(estimator[:-1]):
        raise InputError(
            "A linear model needs terms for each context and action. Put its encoder first and "
            "any search last, as in make_pipeline(encoder, search), or give interactions=False."
        )
    inputs = _Products(estimator[:-1], action, takes_sparse(estimator[-1]))
    return Pipeline([("with products", inputs), estimator.steps[-1]])


class _Products(TransformerMixin, BaseEstimator):
    def __init__(self, encoder: Pipeline, action: str, keep_sparse: bool) -> None:
        self.encoder, self.action, self.keep_sparse = encoder, action, keep_sparse

    def fit_transform(self, frame: Any, target: Any = None) -> Any:
        from sklearn.preprocessing import OneHotEncoder

        self.encoder_ = clone(self.encoder)
        self.actions_ = OneHotEncoder(handle_unknown="ignore").fit(frame[[self.action]])
        return self._paired(frame, self.encoder_.fit_transform(frame, target))

    def transform(self, frame: Any) -> Any:
        return self._paired(frame, self.encoder_.transform(frame))

    def _paired(self, frame: Any, encoded: Any) -> Any:
        left = sparse.csr_array(encoded if sparse.issparse(encoded) else np.asarray(encoded, float))
        right = sparse.csr_array(self.actions_.transform(frame[[self.action]]))
        both = sparse.hstack([left, row_products(left, right)], format="csr")
        return both if self.keep_sparse else both.toarray()
