"""Every formula that the book teaches, as plain functions of arrays. It imports only NumPy."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
