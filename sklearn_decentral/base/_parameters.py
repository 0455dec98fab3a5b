"""An estimator's parameters: declared once, and read as Python's own numbers."""

import inspect
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import numpy as np

from ..distributed import fingerprint


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def with_parameters[Estimator](cls: type[Estimator]) -> type[Estimator]:
    """Write ``__init__`` from the annotated attributes of the class and its bases."""
    declared: Any = dataclass(cls, eq=False, repr=False, match_args=False)  # type: ignore[call-overload]
    for name in inspect.signature(declared).parameters:
        setattr(cls, name, PlainParameter(name))
    return cls


def is_default(kind: type, name: str, value: Any) -> bool:
    """Tell whether a script could have left this parameter out."""
    declared = inspect.signature(kind).parameters.get(name)
    return declared is not None and fingerprint(value) == fingerprint(declared.default)


def plain(value: Any) -> Any:
    """Turn a NumPy scalar, or those in a list, tuple or set, into Python's own numbers."""
    if isinstance(value, np.generic):  # Its narrow arithmetic would overflow or round.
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
