"""Compiled kernels on disk, safe for processes that compile at the same time.

Numba numbers a function's variants in an index file. Two workers of a search can take one number
for different variants, and the wrong code is then loaded for good. Here a hash names a variant.
"""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys


def cached(dispatcher: Any) -> Any:
    """Give a compiled function this cache. No other module touches Numba's private parts."""
    with suppress(RuntimeError):  # With nowhere to cache, each process compiles for itself.
        dispatcher._cache = KernelCache(dispatcher.py_func)
    return dispatcher


class KernelCache(FunctionCache):
    """Raises ``RuntimeError`` if no folder for a cache is writable."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Variants(self.cache_path, function.__name__, None)
        self._cache_file.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Start only the runtime. Numba's own would first load its compiler, for 0.25 s."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _Variants(IndexDataCacheFile):
    function: Any

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk is no reason to fail a fit.
            self._save_data(self._name(key), data)

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            return self._load_data(self._name(key))

    def _name(self, key: Any) -> str:
        signature, cpu, code = key
        identity = self.function.__module__, signature, cpu, code, numba.__version__, sys.version
        digest = hashlib.sha256(f"{identity}{_sources()}".encode()).hexdigest()
        return f"{self.function.__name__}-{digest[:24]}.nbc"


@cache
def _sources() -> str:
    """Hash every file with kernels, since a kernel holds the code of helpers from other files."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(t for t in texts if b"_simd " in t or b"numba" in t)).hexdigest()
