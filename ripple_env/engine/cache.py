"""A fault-tolerant wrapper around Numba's disk cache.

If the cache is damaged, full or read-only, the kernel is simply compiled again.
"""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching

from . import background

save_errors: list[str] = []  # why any kernel that this process compiled could not be cached


class _Prebuilt:
    """A locator mix-in that accepts a read-only folder, if it already holds kernels."""

    def ensure_cache_path(self: Any) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            super().ensure_cache_path()  # type: ignore[misc]


class _PrebuiltImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = tuple(
        type(locator.__name__, (_Prebuilt, locator), {})
        for locator in caching.CompileResultCacheImpl._locator_classes
    )


class _PrebuiltCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _PrebuiltImpl


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one kernel. It implements the interface of Numba's `FunctionCache`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _writable(self) -> Any:
        """Numba's usual cache, or None if no folder can be written."""
        return self._open(caching.FunctionCache)

    @functools.cached_property
    def _caches(self) -> list[Any]:
        """The caches to load from: the writable one, and any prebuilt, read-only one."""
        by_path: dict[str, Any] = {}
        for cache in (self._writable, self._open(_PrebuiltCache)):
            if cache is not None:
                by_path.setdefault(cache.cache_path, cache)
        return list(by_path.values())

    def _open(self, cache_class: type) -> Any:
        try:
            return cache_class(self._function)
        except RuntimeError:  # it has no folder
            return None

    def is_empty_and_writable(self) -> bool:
        """Return whether the kernel is not cached yet, but could be."""
        for cache in self._caches:
            with contextlib.suppress(Exception):  # a damaged index counts as empty
                if cache._cache_file._load_index():
                    return False
        return self._writable is not None

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None if it has to be compiled here."""
        compiled = self._load(signature, context)
        if compiled is None and background.wait_for_helper(self):
            compiled = self._load(signature, context)
        if compiled is None:
            background.start_helper(missed_cache=self)
        return compiled

    def _load(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel from the first cache that has it, or None."""
        for cache in self._caches:
            try:
                if (compiled := cache.load_overload(signature, context)) is not None:
                    return compiled
            except Exception:  # whatever unpickling a damaged file raises
                with contextlib.suppress(OSError):
                    cache.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save a compiled kernel. A failure is recorded in `save_errors`, and not raised."""
        if self._writable is None:
            save_errors.append("no folder can be written")
            return
        try:
            self._writable.save_overload(signature, compiled)
        except Exception as error:  # a full disk, or an index that stayed damaged
            save_errors.append(str(error))


def cache_folder_of(kernel: Any) -> str:
    """Return the folder that a cached kernel is loaded from."""
    return str(kernel._cache._caches[0].cache_path)
