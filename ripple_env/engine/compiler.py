"""A trimmed Numba pipeline, which halves the time that our kernels take to compile.

Numba optimises every function and generates its machine code, and then does both again inside
each caller. Here a helper stops at unoptimised LLVM code, and only a whole kernel goes further.
This relies on Numba's internals, which is why `pyproject.toml` bounds its version.
"""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding
from numba.core import typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.registry import CPUDispatcher

# Kernels have no `with`, closures, array expressions, branches on types or references to count.
_SKIPPED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.RewriteDynamicRaises,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
)

log = logging.getLogger("ripple_env.compiling")
_signatures: dict[Any, Any] = {}


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def add_llvm_module(self, module: Any) -> None:
        """Add a module without optimising each of its functions first, as Numba would."""
        module.data_layout = self.codegen._data_layout
        self._final_module.link_in(module)


class _HelperLibrary(_Library):
    """The code of a helper. It stays as unoptimised LLVM code until a kernel links it in."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            is_helper = not function.is_declaration and not function.linkage
            if is_helper and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True  # its callees are linked in by the kernel


class _KernelLibrary(_Library):
    """The code of a kernel. It links in its helpers, and optimises them all together."""

    def finalize(self) -> None:
        own = self._final_module.functions
        self._exported = {function.name for function in own if not function.is_declaration}
        # LLVM links in only what is called already, so callers must come before their callees.
        self._linking_libraries = list(_callees_first(self, set()))[::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._exported:
                function.linkage = binding.Linkage.internal  # so it is dropped once it is inlined
        passes, builder = self.codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def _callees_first(library: Any, seen: set[Any]) -> Iterator[Any]:
    """Yield each library that `library` links to, after the libraries which that one calls."""
    for callee in library._linking_libraries:
        if callee not in seen:
            seen.add(callee)
            if isinstance(callee, _HelperLibrary):
                yield from _callees_first(callee, seen)
            yield callee


class _Compiler(Compiler):  # type: ignore[misc]
    """Numba's nopython pipeline, without the passes that kernels do not need."""

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _SKIPPED_PASSES]
        pipeline.finalize()
        return [pipeline]


class _HelperCompiler(_Compiler):
    """Compiles a helper to LLVM code, and generates no machine code for it."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        state = self.state
        state.library = _HelperLibrary(state.targetctx.codegen(), func.__qualname__)
        state.flags.no_compile = True
        # With no machine code there is no entry point, but callers look a function up by that.
        result = super().compile_extra(func)._replace(entry_point=object())
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class KernelCompiler(_Compiler):
    """The `pipeline_class` of a function that Python calls. It runs only if the cache misses."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        log.info("compiling %s.%s", func.__module__, func.__name__)
        state = self.state
        state.library = _KernelLibrary(state.targetctx.codegen(), func.__qualname__)
        state.library.enable_object_caching()
        with _gc_disabled(), _call_types_cached():
            return super().compile_extra(func)


@contextmanager
def _gc_disabled() -> Iterator[None]:
    """Pause the garbage collector. Compiling makes millions of objects and frees few."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _call_types_cached() -> Iterator[None]:
    """Cache Numba's resolution of overloads while a kernel compiles.

    Numba otherwise tries dozens of overloads for each `+` and `[]`, however often it has met their
    types. Its compiler lock is held, so no other function is typed meanwhile.
    """
    resolve = types.BaseFunction.get_call_type

    def cached(function: Any, context: Any, args: Any, kws: Any) -> Any:
        call = function, tuple(args), tuple(dict(kws).items())
        if call not in _signatures:
            _signatures[call] = resolve(function, context, args, kws)
        return _signatures[call]

    types.BaseFunction.get_call_type = cached
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = resolve


class Helper(CPUDispatcher):  # type: ignore[misc]
    """The dispatcher of a function that only kernels call."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True}
        super().__init__(function, {}, options, pipeline_class=_HelperCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise it is compiled again for each constant, and for each width of integer.
        return super().get_call_template(tuple(map(_widen_integer, args)), kws)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


def _widen_integer(numba_type: Any) -> Any:
    """Map any signed integer type or literal to int64. Other types are left unchanged."""
    numba_type = types.unliteral(numba_type)
    return (
        types.int64 if isinstance(numba_type, types.Integer) and numba_type.signed else numba_type
    )
