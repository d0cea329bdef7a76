"""Numba's disk cache, made safe: a damaged, full or read-only one costs no more than compiling."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching


class _Prebuilt:
    """Makes a locator accept a folder that already holds kernels, though it cannot be written."""

    def ensure_cache_path(self: Any) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            super().ensure_cache_path()  # type: ignore[misc]


class _PrebuiltImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = tuple(
        type(each.__name__, (_Prebuilt, each), {})
        for each in caching.CompileResultCacheImpl._locator_classes
    )


class _PrebuiltCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _PrebuiltImpl


class KernelCache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _caches(self) -> list[Any]:
        """The one that can be written, and any that was built beforehand in a read-only place."""
        found: dict[str, Any] = {}
        for kind in (caching.FunctionCache, _PrebuiltCache):
            with contextlib.suppress(RuntimeError):  # it has no folder
                cache = kind(self._function)
                found.setdefault(cache.cache_path, cache)
        return list(found.values())

    def load_overload(self, signature: Any, context: Any) -> Any:
        for cache in self._caches:
            try:
                if (compiled := cache.load_overload(signature, context)) is not None:
                    return compiled
            except Exception:  # whatever unpickling a damaged file raises
                with contextlib.suppress(OSError):
                    cache.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for cache in self._caches[:1]:
            with contextlib.suppress(Exception):  # a full disk, or an index that stayed damaged
                cache.save_overload(signature, compiled)
