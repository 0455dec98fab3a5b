"""Explicit SIMD for Numba kernels.

A vector is a run of array elements kept in registers. Kernels ``load`` it, combine it with ``+``
and ``*`` and ``store`` it; LLVM lowers each step to the widest instructions the CPU has. Nothing
here checks bounds.
"""

import math
import operator
import os
from collections.abc import Callable
from functools import reduce
from typing import Any, no_type_check

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from ._cache import cached

Lanes = tuple[int, ...]

CPU_FEATURES = os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten())
HAS_AVX512 = "+avx512f" in CPU_FEATURES

# Untyped, because callers leave out an intrinsic's first parameter.
intrinsic: Any = numba.extending.intrinsic


def kernel(function: Callable[..., Any], fastmath: set[str] | bool = False) -> Callable[..., Any]:
    """Compile a loop that releases the GIL and is cached on disk."""
    return cached(numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function))


def fused_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel in which a product and a sum may be one multiply-add."""
    return kernel(function, fastmath={"contract"})


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel whose sums LLVM may vectorize. Their order is fixed for one CPU type."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to. Kernels then need one variant for any input."""
    view = array.view()
    view.flags.writeable = False
    return view


# For a kernel's helper: a real call would pass vectors through memory.
inlined = numba.njit(inline="always")


def make_lanes(width: int) -> Lanes:
    """Express a vector width as a tuple, whose length Numba knows at compile time."""
    return (0,) * width


class Vector(types.Type):
    """Numba's type for ``width`` floats in registers.

    They are held in pieces of at most 512 bits, because LLVM breaks a vector whose width is not a
    power of two into scalars.
    """

    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype = dtype
        self.width = width
        self.piece_width = math.gcd(width, 512 // dtype.bitwidth)
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        piece = ir.VectorType(element, vector.piece_width)
        super().__init__(manager, vector, ir.ArrayType(piece, vector.width // vector.piece_width))


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    """Point at row ``args[1]`` of the matrix ``args[0]``, whose rows are contiguous."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    stride = cgutils.intp_t(vector.width * vector.dtype.bitwidth // 8)
    if signature.args[0].layout != "C":  # It is some columns of a wider one.
        stride = builder.extract_value(matrix.strides, 0)
    first = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [builder.mul(row, stride)])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    """Repeat a scalar in every lane; pass a vector through."""
    if isinstance(source, Vector):
        return value
    pieces = context.get_value_type(vector)
    empty = ir.Constant(pieces.element, ir.Undefined)
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    lane_zero = ir.Constant(ir.VectorType(cgutils.int32_t, vector.piece_width), None)
    piece = builder.shuffle_vector(first, empty, lane_zero)
    return cgutils.pack_array(builder, [piece] * pieces.count)


@intrinsic
def load(_: Any, matrix: Any, row: Any, lanes: Any) -> Any:
    """Read a row of a matrix that has ``len(lanes)`` columns."""
    vector = Vector(matrix.dtype, len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector)
        return builder.load(address, align=vector.dtype.bitwidth // 8)

    return vector(matrix, row, lanes), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """Overwrite a row of a matrix that is as wide as the vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, vector)
        builder.store(args[2], address, align=vector.dtype.bitwidth // 8)

    return types.void(matrix, row, vector), generate


@intrinsic
def broadcast(_: Any, scalar: Any, like: Any, lanes: Any) -> Any:
    """Fill a vector with one number, in the dtype of the array ``like``."""
    vector = Vector(like.dtype, len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], scalar, vector)

    return vector(scalar, like, lanes), generate


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Add up a vector whose width is a power of two, by halves."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = reduce(builder.fadd, cgutils.unpack_tuple(builder, args[0]))
        while (half := total.type.count // 2) > 0:
            positions = ir.VectorType(cgutils.int32_t, half)
            low, high = (
                builder.shuffle_vector(total, total, positions(list(range(start, start + half))))
                for start in (0, half)
            )
            total = builder.fadd(low, high)
        return builder.extract_element(total, cgutils.int32_t(0))

    return vector.dtype(vector), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest 1 in a 64-bit integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return bits(bits), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element's cache line ahead of its use. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        offset = context.cast(builder, args[1], index, types.intp)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        operands = [address, for_reading, keep_close, is_data]
        prototype = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, index), generate


def _define_operator(instruction: str, *spellings: Callable[..., Any]) -> None:
    """Let a vector be combined with another vector, or with a scalar on its right."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = _as_vector(context, builder, args[1], right, left)
            pairs = zip(*(cgutils.unpack_tuple(builder, v) for v in (args[0], other)), strict=True)
            # "contract" lets LLVM fuse a product and a sum into one multiply-add.
            pieces = [getattr(builder, instruction)(*pair, flags=["contract"]) for pair in pairs]
            return cgutils.pack_array(builder, pieces)

        return left(left, right), generate

    @no_type_check
    def select(left, right):
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None

    for spelling in spellings:
        overload(spelling)(select)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fmul", operator.mul, operator.imul)
