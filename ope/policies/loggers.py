"""The logger as a policy, where it is known."""

import numpy as np

from ope.core import Array
from ope.data.chunk import Chunk
from ope.data.log import Log
from ope.data.roles import LOGGING, PROPENSITY
from ope.data.rounding import rounding
from ope.policies.base import Policy
from ope.policies.builtin import Fixed
from ope.policies.candidates import as_policy
from ope.policies.columns import Distribution


def known_logger(log: Log) -> Policy | None:
    """The logger's whole distribution: as given to `read_log`, or as the propensities show it."""
    if log.fixed_logger is not None:
        return Fixed(dict(zip(log.labels, log.fixed_logger, strict=True)))
    if log.logger is None:
        return Distribution(log, LOGGING) if LOGGING in log.columns else None
    logger = as_policy(log, log.logger, "The logger")
    return logger if logger.whole else None


def disagrees(logger: Policy, chunk: Chunk) -> Array:
    """The rows whose propensity isn't this policy's probability, allowing for rounding."""
    slack = np.clip(rounding(chunk[PROPENSITY]), 1e-6, 5e-4)
    return ~np.isclose(logger.logged(chunk), chunk[PROPENSITY], rtol=1e-3, atol=slack)
