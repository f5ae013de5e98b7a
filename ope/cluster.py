"""Handing a log's parts to a Dask cluster."""

from collections.abc import Sequence
from typing import Any

from ope.errors import InputError

_clients: list[Any] = []  # Dask forgets a client that nothing refers to


def send(parts: Sequence[Any], address: str) -> list[Any]:
    """Each part as a Dask task. The task holds its rows, so a lost worker loses nothing."""
    try:
        import dask
        from distributed import Client
    except ImportError as error:
        raise InputError('A cluster needs Dask: pip install ".[dask]" in the checkout.') from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    _clients.append(client)
    return [dask.delayed(part.lazy().collect(), traverse=False).persist() for part in parts]
