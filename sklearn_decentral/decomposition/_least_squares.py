"""Many small least-squares problems, one for each row of a factor, from their normal equations."""

from functools import cache

import numpy as np
from numpy import ndarray

from ..compute._simd import inlined, kernel, summing_kernel
from ..compute._threads import run_on_rows
from ..compute.products._factor import divide

_DAMPING = {"float64": 1e-9, "float32": 3e-6}  # Of a row's Gram matrix, to outweigh its rounding.
_REFINEMENTS = 2
_PASSES = 6
_ROWS_AT_ONCE = 64
_NUMBERS_AT_ONCE = 1 << 18


_upper_triangle = cache(np.triu_indices)


@cache
def pair_places(rank: int) -> ndarray:
    """Return where each entry of a symmetric matrix is in its packed upper triangle."""
    places, upper = np.empty((rank, rank), np.uint32), _upper_triangle(rank)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    return places


def pair_products(factor: ndarray) -> ndarray:
    """Return each row's outer product with itself, packed."""
    first, second = _upper_triangle(factor.shape[1])
    return factor.take(first, axis=1) * factor.take(second, axis=1)


def pack(grams: ndarray) -> ndarray:
    """Return the upper triangles of one symmetric matrix, or several, as rows."""
    return np.atleast_2d(grams[..., *_upper_triangle(grams.shape[-1])])


def improve_rows(
    rows: ndarray, product: ndarray, gram: ndarray, nonnegative: bool, n_threads: int
) -> ndarray:
    """Return rows x with a lower ``x @ gram @ x - 2 x @ product``; the lowest if x is free."""
    if not nonnegative:
        return divide(product, gram, n_threads)
    out, gram = np.empty(product.shape, product.dtype), gram.astype(product.dtype)
    run_on_rows(
        lambda part: _descend(rows[part], product[part], gram, out[part]),
        len(out),
        product.size * len(gram),
        n_threads,
    )
    return out


@kernel
def _descend(rows: ndarray, product: ndarray, gram: ndarray, out: ndarray) -> None:
    """Coordinate descent (HALS). A block of rows is transposed, so that SIMD runs across them."""
    rank = len(gram)
    x, b = np.zeros((rank, _ROWS_AT_ONCE), out.dtype), np.zeros((rank, _ROWS_AT_ONCE), out.dtype)
    total, zero = np.empty(_ROWS_AT_ONCE, out.dtype), out.dtype.type(0)
    for start in range(0, len(out), _ROWS_AT_ONCE):
        n = min(_ROWS_AT_ONCE, len(out) - start)
        for i in range(n):
            for r in range(rank):
                x[r, i], b[r, i] = rows[start + i, r], product[start + i, r]
        for _ in range(_PASSES):
            for r in range(rank):
                if gram[r, r] <= 0:  # Another mode has lost this component, and may regain it.
                    continue
                for i in range(n):
                    total[i], x[r, i] = b[r, i], zero
                for s in range(rank):
                    weight = gram[r, s]
                    for i in range(n):
                        total[i] -= weight * x[s, i]
                weight = out.dtype.type(1) / gram[r, r]
                for i in range(n):
                    x[r, i] = max(total[i] * weight, zero)
        for i in range(n):
            for r in range(rank):
                out[start + i, r] = x[r, i]


def solve_rows(
    grams: ndarray, product: ndarray, nonnegative: bool, n_threads: int
) -> tuple[ndarray, float]:
    """Solve each row exactly, with its own packed Gram matrix or with one for all.

    Returns the rows, and the sum of squares that they explain. What a row's equations leave open
    is 0, so the columns behind the Gram matrices should be of like length.
    """
    out, places = np.empty(product.shape, product.dtype), pair_places(product.shape[1])
    damping = max(_DAMPING[array.dtype.name] for array in (grams, product))
    explained = run_on_rows(
        lambda part: _solve_rows(
            grams[part] if len(grams) > 1 else grams,
            places,
            product[part],
            nonnegative,
            damping,
            out[part],
        ),
        len(out),
        out.size * len(places) ** 2,
        n_threads,
    )
    return out, sum(explained)


def solve_observed(
    basis: ndarray, observed: ndarray, product: ndarray, nonnegative: bool, n_threads: int
) -> tuple[ndarray, float]:
    """Fit rows of a basis to the observed cells of samples; otherwise as ``solve_rows``."""
    out, explained, whole = np.empty_like(product, order="C"), 0.0, basis @ basis.T
    size = max(1, _NUMBERS_AT_ONCE // basis.size)
    for start in range(0, len(out), size):
        part = slice(start, start + size)
        grams = whole if observed[part].all() else (basis * observed[part, None]) @ basis.T
        out[part], gain = solve_rows(pack(grams), product[part], nonnegative, n_threads)
        explained += gain
    return out, explained


@kernel
def _solve_rows(
    grams: ndarray,
    places: ndarray,
    product: ndarray,
    nonnegative: bool,
    damping: float,
    out: ndarray,
) -> float:
    rank, explained = len(places), 0.0
    gram, b, x = np.empty((rank, rank)), np.empty(rank), np.empty(rank)
    free, scratch = np.empty(rank, np.int64), np.empty((rank + 2, rank))
    for row in range(len(out)):
        for r in range(rank):
            b[r], x[r] = product[row, r], 1
            for s in range(rank):
                gram[r, s] = grams[min(row, len(grams) - 1), places[r, s]]
        solve_row(gram, b, nonnegative, damping, x, free, scratch)
        for r in range(rank):
            out[row, r] = x[r]
            explained += x[r] * (2 * b[r] - _dot(gram[r], x, rank))
    return explained


@summing_kernel
def solve_row(
    gram: ndarray,
    b: ndarray,
    nonnegative: bool,
    damping: float,
    x: ndarray,
    free: ndarray,
    scratch: ndarray,
) -> None:
    """Overwrite ``x``, whose nonzeros are a guess of the solution's, by block principal pivoting.

    All variables that break the optimality conditions change sides at once. When that stops
    helping only the last does, which is sure to end (Kim and Park, 2011).
    """
    rank, trace, scale = len(b), 0.0, 0.0
    for r in range(rank):
        trace, scale = trace + gram[r, r], max(scale, abs(b[r]))
    if not trace > 0:
        x[:] = 0
        return
    fewest, patience = rank + 1, 3
    for _ in range(20 * rank):
        n_free = 0
        for r in range(rank):
            free[n_free] = r
            n_free += x[r] != 0
        _solve_free(gram, b, damping * trace / rank, x, free[:n_free], scratch)
        n_wrong = 0
        for r in range(rank if nonnegative else 0):
            free[n_wrong] = r
            n_wrong += x[r] < 0 or (x[r] == 0 and b[r] - _dot(gram[r], x, rank) > 1e-12 * scale)
        if n_wrong == 0:
            return
        fewest, patience = (n_wrong, 3) if n_wrong < fewest else (fewest, patience - 1)
        if _ < 20 * rank - 1:
            for r in free[0 if patience >= 0 else n_wrong - 1 : n_wrong]:
                x[r] = x[r] == 0
    for r in range(rank):
        x[r] = max(x[r], 0)


@summing_kernel
def _solve_free(
    gram: ndarray, b: ndarray, damping: float, x: ndarray, free: ndarray, scratch: ndarray
) -> None:
    """Solve by a damped Cholesky factor; refining takes the damping out where it is not needed."""
    n, lower, step, inverses = len(free), scratch, scratch[-2], scratch[-1]
    for i in range(n):
        for j in range(i):
            lower[i, j] = (gram[free[i], free[j]] - _dot(lower[i], lower[j], j)) * inverses[j]
        pivot = gram[free[i], free[i]] - _dot(lower[i], lower[i], i)
        inverses[i] = 1 / np.sqrt(max(pivot, -damping / 2) + damping)
    x[:] = 0
    for _ in range(1 + _REFINEMENTS):
        for i in range(n):
            residual = b[free[i]] - _dot(gram[free[i]], x, len(x))
            step[i] = (residual - _dot(lower[i], step, i)) * inverses[i]
        for i in range(n - 1, -1, -1):
            change = step[i] * inverses[i]
            x[free[i]] += change
            for j in range(i):
                step[j] -= lower[i, j] * change


@inlined
def _dot(left: ndarray, right: ndarray, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += left[i] * right[i]
    return total
