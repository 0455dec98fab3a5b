"""Parameters given as NumPy scalars, whose narrow arithmetic would overflow or round."""

from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """Turn a NumPy scalar, or those in a list, tuple or set, into Python's own numbers."""
    if isinstance(value, np.generic):
        return float(value) if isinstance(value, np.floating) else value.item()
    if type(value) in (list, tuple, set) and any(isinstance(item, np.generic) for item in value):
        return type(value)(map(plain, value))
    return value


class PlainParameter:
    """An attribute that reads as ``plain``, while ``vars`` keeps the very object it was given."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None or self._name not in vars(estimator):
            raise AttributeError(self._name)
        return plain(vars(estimator)[self._name])

    def __set__(self, estimator: Any, value: Any) -> None:
        vars(estimator)[self._name] = value

    def __delete__(self, estimator: Any) -> None:
        del vars(estimator)[self._name]
