"""How kernels are compiled and cached, and the memory helpers that they use.

Kernels run without Numba's reference counting, whose atomic operations would cost more than a
move does. So they cannot allocate: callers pass outputs in, and `scratch` gives stack space.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from ..core.types import Array
from .cache import KernelCache
from .compiler import Helper, KernelCompiler

if numba.config.DISABLE_JIT:
    raise ImportError("Ripple's engine must be compiled: unset NUMBA_DISABLE_JIT")

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE = 64  # bytes
_FOR_WRITING, _KEEP_CLOSE, _IS_DATA = 1, 3, 1  # the flags of LLVM's prefetch
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call. It is inlined into its callers."""
    return cast(Function, Helper(function, forceinline=True, **_OPTIONS))


def subroutine(function: Function) -> Function:
    """Compile a helper that only kernels call, and that is too large or too rare to inline."""
    return cast(Function, Helper(function, forceinline=False, **_OPTIONS))


def python_function(helper: Function) -> Function:
    """Return a helper's original Python function, to call directly or to pass to `kernel`."""
    return cast(Function, cast(Helper, helper).py_func)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba names a cache file after its function and notices changes to that one source file
    # alone. A digest in the name makes it notice changes to the callees too.
    function.__qualname__ += "_" + _source_digest(Path(inspect.getfile(function)).parent)
    compiled = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def processor_signature() -> str:
    """Return the name and features of the processor that kernels are compiled for."""
    config = numba.config
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return f"{config.CPU_NAME or binding.get_host_cpu_name()} {features}"


@functools.cache
def _source_digest(folder: Path) -> str:
    """Hash everything that a kernel in `folder` may depend on, to name its cache files."""
    package = Path(__file__).parents[1]
    shared = [*package.glob("engine/*.py"), *package.glob("encodings/*.py")]
    shared += [package / "core" / "cards.py", package / "core" / "actions.py"]
    # Numba numbers a function's cache files without a lock. Two kinds of processor that compiled
    # at once into a shared folder could get each other's code, so each kind has its own names.
    digest = hashlib.sha256(f"{numba.config.BOUNDSCHECK} {processor_signature()}".encode())
    for path in [*sorted(shared), *sorted(folder.glob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


if TYPE_CHECKING:

    def scratch(size: int, dtype: type) -> Array: ...

    def matrix(array: Array, at: int, rows: int, columns: int) -> Array: ...

    def tail(array: Array, at: int) -> Array:
        """Return `array[at:]`, without a slice's handling of bounds that are out of range."""

    def matrices(array: Array, at: int, shapes: Any) -> Any:
        """Return a `matrix` view for each shape of a named tuple, aligned to cache lines."""

    def copy(target: Array, at: int, source: Array, start: int, count: int) -> None: ...

    def prefetch(array: Array, index: int, size: int) -> None:
        """Hint that `size` bytes from `array[index]` on will be written. Any address is safe."""

else:

    @intrinsic(prefer_literal=True)
    def scratch(typing_context, size, dtype):
        """A zeroed array on the stack. It must not outlive the function.

        If its size is not a constant, each call takes more of the stack, so keep it out of loops.
        """
        array_type = types.Array(dtype.instance_type, 1, "C")

        def generate(context, builder, signature, arguments):
            item = context.get_data_type(array_type.dtype)
            item_size = context.get_constant(types.intp, context.get_abi_sizeof(item))
            if isinstance(size, types.IntegerLiteral):
                count = context.get_constant(types.intp, size.literal_value)
                data = cgutils.alloca_once(builder, item, size=size.literal_value)
            else:
                count = context.cast(builder, arguments[0], size, types.intp)
                data = builder.alloca(item, size=count)
            data.align = CACHE_LINE  # so that no load of lanes spans two
            cgutils.memset(builder, data, builder.mul(count, item_size), 0)
            array = context.make_array(array_type)(context, builder)
            populate_array(array, data, [count], [item_size], item_size, meminfo=None)
            return array._getvalue()

        return array_type(size, dtype), generate

    @intrinsic
    def matrix(typing_context, array, at, rows, columns):
        """`array[at:][: rows * columns].reshape(rows, columns)`, which compiles far sooner.

        It has the type of its own slices, so that a subroutine is compiled once for them all.
        """

        def generate(context, builder, signature, arguments):
            return _view(context, builder, array, *arguments)

        return types.Array(array.dtype, 2, "A")(array, types.intp, types.intp, types.intp), generate

    @intrinsic
    def tail(typing_context, array, at):
        """`array[at:]`, without the work that a slice does for ends that are out of range."""
        view_type = types.Array(array.dtype, 1, "C")

        def generate(context, builder, signature, arguments):
            whole = context.make_array(array)(context, builder, arguments[0])
            view = context.make_array(view_type)(context, builder)
            data, size = (
                builder.gep(whole.data, arguments[1:]),
                builder.sub(whole.nitems, arguments[1]),
            )
            populate_array(view, data, [size], [whole.itemsize], whole.itemsize, meminfo=None)
            return view._getvalue()

        is_flat = array.layout == "C" and array.ndim == 1
        return (view_type(array, types.intp), generate) if is_flat else None

    @intrinsic
    def matrices(typing_context, array, at, shapes):
        """A `matrix` for each of a named tuple of shapes, each a whole number of cache lines on."""
        tuple_type = types.NamedUniTuple(
            types.Array(array.dtype, 2, "A"), len(shapes), shapes.instance_class
        )
        line = CACHE_LINE * 8 // array.dtype.bitwidth

        def generate(context, builder, signature, arguments):
            whole, start, views = arguments[0], arguments[1], []
            for shape in cgutils.unpack_tuple(builder, arguments[2]):
                rows, columns = cgutils.unpack_tuple(builder, shape)
                views.append(_view(context, builder, array, whole, start, rows, columns))
                size = builder.add(builder.mul(rows, columns), start.type(line - 1))
                start = builder.add(start, builder.and_(size, start.type(-line)))
            return context.make_tuple(builder, tuple_type, views)

        return tuple_type(array, types.intp, shapes), generate

    def _view(context, builder, array_type, array, at, rows, columns):
        """Generate the code that views a part of a flat array as a matrix."""
        whole = context.make_array(array_type)(context, builder, array)
        if context.enable_boundscheck:
            end = builder.add(at, builder.mul(rows, columns))
            cgutils.do_boundscheck(context, builder, builder.sub(end, end.type(1)), whole.nitems)
        view = context.make_array(types.Array(array_type.dtype, 2, "A"))(context, builder)
        strides = [builder.mul(columns, whole.itemsize), whole.itemsize]
        data = builder.gep(whole.data, [at])
        populate_array(view, data, [rows, columns], strides, whole.itemsize, meminfo=None)
        return view._getvalue()

    @intrinsic
    def copy(typing_context, target, at, source, start, count):
        """`target[at:][:count] = source[start:][:count]` as one block move.

        Numba's own slice assignment goes element by element, which is several times slower.
        """
        if target.dtype != source.dtype or {target.layout, source.layout} != {"C"}:
            return None

        def generate(context, builder, signature, arguments):
            def pointer(array_type, value, first):
                array = context.make_array(array_type)(context, builder, value)
                if context.enable_boundscheck:
                    last = builder.sub(builder.add(first, arguments[4]), first.type(1))
                    for index in (first, last):
                        cgutils.do_boundscheck(context, builder, index, array.nitems)
                return builder.gep(array.data, [first])

            to, origin = pointer(target, *arguments[:2]), pointer(source, *arguments[2:4])
            cgutils.raw_memcpy(builder, to, origin, arguments[4], target.dtype.bitwidth // 8)
            return context.get_dummy_value()

        return types.none(target, types.intp, source, types.intp, types.intp), generate

    @intrinsic
    def prefetch(typing_context, array, index, size):
        """Hint that `size` bytes from `array[index]` on will be written. Any place is harmless."""

        def generate(context, builder, signature, arguments):
            data = context.make_array(array)(context, builder, arguments[0]).data
            start = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
            flags = [cgutils.int32_t(flag) for flag in (_FOR_WRITING, _KEEP_CLOSE, _IS_DATA)]
            function_type = ir.FunctionType(
                ir.VoidType(), [operand.type for operand in (start, *flags)]
            )
            hint = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
            span = cgutils.intp_t(0), arguments[2], cgutils.intp_t(CACHE_LINE)
            with cgutils.for_range_slice(builder, *span) as (offset, _):
                builder.call(hint, [builder.gep(start, [offset]), *flags])
            return context.get_dummy_value()

        return types.none(array, types.intp, types.intp), generate
