"""Checks of parameters."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np


def is_auto(value: object) -> bool:
    """Tell "auto" from a value of any type."""
    return isinstance(value, str) and value == "auto"


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    """Refuse anything but a whole number of at least ``minimum``."""
    if type(value) is int and value >= minimum:
        return
    message = f"{name} must be an integer of at least {minimum}, got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if value < minimum:
        raise ValueError(message)


def check_real(name: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a finite number that is nonnegative, or positive."""
    bound = "above" if positive else "of at least"
    message = f"{name} must be a finite number {bound} 0, got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(message)
    if not math.isfinite(value) or value < 0 or (positive and value == 0):
        raise ValueError(message)


def check_flag(name: str, value: object) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")


def check_option(name: str, value: object, options: Collection[str | None]) -> None:
    """Refuse anything but one of the named options."""
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def check_unmasked(X: object) -> None:
    """Refuse masked cells, whose mask scikit-learn's validation would silently drop."""
    if np.ma.is_masked(X):
        raise ValueError("X has masked cells, and missing cells are not supported. Fill them in.")
