"""The check, before work starts, that all ranks were asked to fit the same model."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import find, issparse
from sklearn.base import BaseEstimator

from ..backends import detect_launch
from ._communicator import Communicator

_MAY_DIFFER = ("backend", "checkpoint", "device", "n_threads", "verbose")


def model_parameters(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the parameters that the model depends on."""
    parameters = {"estimator": type(estimator).__name__} | estimator.get_params(False)
    return {name: value for name, value in parameters.items() if name not in _MAY_DIFFER}


def describe_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Put values into words that are the same in every process."""
    return {name: _describe(value) for name, value in settings.items()}


def compare_data(comm: Communicator, prints: list[str], sharded: bool) -> None:
    """Check by fingerprint that whole data is the same on all ranks, and that shards are not."""
    if comm.size == 1:
        if sharded and (launch := detect_launch()).size > 1:
            raise ValueError(
                f"X is a Shard and {launch.launcher} started {launch.size} processes, but the "
                "backend is serial, so each would fit its own part alone. Pass backend=."
            )
        return
    odd = [rank for rank, theirs in enumerate(prints) if theirs != prints[0]]
    if odd and not sharded:
        comm.refuse(
            ValueError(
                f"Ranks 0 and {odd[0]} were given different data. Pass the same data on every "
                "rank, or wrap each rank's part in Shard."
            )
        )
    if sharded and not odd:
        comm.refuse(
            ValueError(
                f"Every rank's Shard holds the same data, which would count {comm.size} times. "
                "Give each rank its own part, or pass the data without Shard."
            )
        )


def fingerprint(value: Any) -> str:
    """Hash nested arrays and plain values by their contents, the same in every process."""
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        yield repr(value.tolist()).encode()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ravel(value).view(np.uint8)
    elif (parts := _parts(value)) is not None:
        yield b"["
        for part in parts:
            yield from _pieces(part)
        yield b"]"
    else:
        yield f"{_describe(value)},".encode()


def _parts(value: Any) -> Iterable[Any] | None:
    """Return what a container holds, or None for a plain value."""
    if isinstance(value, Mapping) and not hasattr(value, "factors"):  # tensorly's only claim to be.
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if callable(getattr(value, "settings", None)) and not isinstance(value, type):  # A loss.
        return type(value).__qualname__, value.settings()
    if hasattr(value, "prox") and not isinstance(value, type):  # A constraint.
        return type(value).__qualname__, vars(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if issparse(value):
        return value.shape, *find(value)
    if hasattr(value, "__array__") and not isinstance(
        value, np.ndarray | np.generic
    ):  # Such as a frame.
        return [np.asarray(value)]
    # networkx graphs, topologies and pyttb models
    names = [n for n in ("nodes", "edges", "matrices", "factor_matrices") if hasattr(value, n)]
    if names and not callable(value):
        return [list(getattr(value, name)) for name in names]
    return value if isinstance(value, Iterable) and not isinstance(value, str) else None


def _describe(value: Any) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | bool):
        return repr(value)
    if isinstance(value, Real):
        return str(value).removesuffix(".0")
    if _parts(value) is not None:
        return f"<contents with fingerprint {fingerprint(value)[:12]}>"
    return getattr(value, "__qualname__", f"<{type(value).__name__}>")
