"""What a factor must satisfy, or pays for: the values of ``constraints={mode: ...}``."""

from ..utils._public import publish
from ._base import Constraint
from ._penalties import Smooth, Sparse
from ._shapes import Monotone, Nonnegative, Simplex, Unimodal
from ._span import InSpan
from ._structure import Fixed, Orthogonal, SameAs

__all__ = [
    "Constraint",
    "Fixed",
    "InSpan",
    "Monotone",
    "Nonnegative",
    "Orthogonal",
    "SameAs",
    "Simplex",
    "Smooth",
    "Sparse",
    "Unimodal",
]
publish(globals())
