"""Sixteen float32 values that a kernel works on at once, in the processor's vector registers.

Numba vectorises long loops by itself, but not ten slots, fourteen ranks or a tile of a matrix.
LLVM maps these lanes to whatever registers the processor has.

The operators + - * work lane by lane, and so do == != > & |, which give 1 or 0. A number on
either side stands for itself in every lane, and `lanes[i]` is one lane's value.
"""

import operator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from ..core.types import Array

LANES = 16
Lanes: TypeAlias = Any


def constant(values: Any, fill: float = 0) -> Array:
    """Pad `values` with `fill` to the number of lanes, as a float32 array for `load`."""
    values = np.asarray(values, np.float32)
    padding = [(0, 0)] * (values.ndim - 1) + [(0, LANES - values.shape[-1])]
    return np.pad(values, padding, constant_values=fill)


if TYPE_CHECKING:

    def load(array: Array, index: Any, count: int) -> Lanes: ...

    def store(array: Array, index: Any, count: int, lanes: Lanes) -> None: ...

    def store_groups(array: Array, index: Any, count: int, fields: tuple[Lanes, ...]) -> None: ...

    def where(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes: ...

    def take(table: Lanes, indices: Lanes) -> Lanes: ...

    def multiply_add(left: Lanes, right: Lanes, onto: Lanes) -> Lanes: ...

else:
    _TYPE = type("LanesType", (types.Type,), {})("Lanes")
    _FLOATS = ir.VectorType(ir.FloatType(), LANES)
    _OPERANDS = (type(_TYPE), types.Number, types.Boolean)

    @register_model(type(_TYPE))
    class _Model(models.PrimitiveModel):
        def __init__(self, manager, numba_type):
            super().__init__(manager, numba_type, _FLOATS)

    def _integers(values):
        return ir.Constant(ir.VectorType(cgutils.int32_t, len(values)), list(values))

    def _broadcast(builder, value):
        """Generate a vector that has `value` in every lane."""
        vector = ir.Constant(ir.VectorType(value.type, LANES), None)
        vector = builder.insert_element(vector, value, cgutils.int32_t(0))
        return builder.shuffle_vector(vector, vector, _integers([0] * LANES))

    def _as_lanes(context, builder, signature, arguments):
        """Generate the arguments as vectors, broadcasting any that is a plain number."""
        return [
            value
            if kind == _TYPE
            else _broadcast(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def _call_intrinsic(builder, name, result, *operands):
        """Generate a call of the LLVM intrinsic `name`, whose return type is `result`."""
        function_type = ir.FunctionType(result, [operand.type for operand in operands])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), operands
        )

    def _define_operator(function, generate):
        """Teach Numba to apply `function` to lanes, with the code that `generate` emits."""

        @infer_global(function)
        class Typing(AbstractTemplate):
            def generic(self, operands, keywords):
                if _TYPE in operands and all(
                    isinstance(operand, _OPERANDS) for operand in operands
                ):
                    return _TYPE(*operands)
                return None

        def lower(context, builder, signature, arguments):
            return generate(builder, *_as_lanes(context, builder, signature, arguments))

        lower_builtin(function, _TYPE, _TYPE)(lower)
        for number in _OPERANDS[1:]:
            lower_builtin(function, _TYPE, number)(lower)
            lower_builtin(function, number, _TYPE)(lower)

    def _as_numbers(builder, truths):
        return builder.select(truths, _FLOATS([1.0] * LANES), _FLOATS(None))

    def _is_set(builder, lanes):
        return builder.fcmp_ordered("!=", lanes, _FLOATS(None))

    def _comparison(symbol):
        return lambda builder, a, b: _as_numbers(builder, builder.fcmp_ordered(symbol, a, b))

    def _logic(combine):
        return lambda builder, a, b: _as_numbers(
            builder, combine(builder, _is_set(builder, a), _is_set(builder, b))
        )

    def _min_or_max(symbol):
        """Choose the second operand if it compares true against the first, so a NaN is kept."""
        return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, b, a), b, a)

    for _function, _generate in {
        operator.add: ir.IRBuilder.fadd,
        operator.iadd: ir.IRBuilder.fadd,
        operator.sub: ir.IRBuilder.fsub,
        operator.mul: ir.IRBuilder.fmul,
        operator.eq: _comparison("=="),
        operator.ne: _comparison("!="),
        operator.gt: _comparison(">"),
        operator.and_: _logic(ir.IRBuilder.and_),
        operator.or_: _logic(ir.IRBuilder.or_),
        max: _min_or_max(">"),
        min: _min_or_max("<"),
    }.items():
        _define_operator(_function, _generate)

    @infer_global(operator.getitem)
    class _LaneTyping(AbstractTemplate):
        def generic(self, operands, keywords):
            return types.float32(_TYPE, types.intp) if operands[0] == _TYPE else None

    @lower_builtin(operator.getitem, _TYPE, types.Integer)
    def _lane(context, builder, signature, arguments):
        return builder.extract_element(*arguments)

    def _address(context, builder, signature, arguments, values_per_lane=1):
        """Generate the address of `array[index]`, from the arguments of a load or a store."""
        (array_type, index_type, _), (array, index, count) = signature.args[:3], arguments[:3]
        array = context.make_array(array_type)(context, builder, array)
        indices = cgutils.unpack_tuple(builder, index) if index_type != types.intp else [index]
        pointer = cgutils.get_item_pointer(
            context, builder, array_type, array, indices, boundscheck=context.enable_boundscheck
        )
        if context.enable_boundscheck:
            end = builder.add(indices[-1], builder.mul(count, count.type(values_per_lane)))
            size = cgutils.unpack_tuple(builder, array.shape)[-1]
            cgutils.do_boundscheck(context, builder, builder.sub(end, end.type(1)), size)
        return pointer

    def _first_lanes_mask(builder, count):
        """Generate a mask that is true in the first `count` lanes."""
        limit = _broadcast(builder, builder.trunc(count, cgutils.int32_t))
        return builder.icmp_signed("<", _integers(range(LANES)), limit)

    def _index_type(array):
        return types.intp if array.ndim == 1 else types.UniTuple(types.intp, array.ndim)

    @intrinsic
    def load(typing_context, array, index, count):
        """Load `count` values from `array[index]` on, then zeros. The last axis is contiguous."""
        if array.dtype not in (types.float32, types.int16):
            return None

        def generate(context, builder, signature, arguments):
            vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
            pointer = _address(context, builder, signature, arguments)
            name = "f32" if vector == _FLOATS else "i16"
            values = _call_intrinsic(
                builder,
                f"llvm.masked.load.v{LANES}{name}.p0",
                vector,
                builder.bitcast(pointer, vector.as_pointer()),
                cgutils.int32_t(1),  # no alignment is promised
                _first_lanes_mask(builder, arguments[2]),
                ir.Constant(vector, None),
            )
            return values if vector == _FLOATS else builder.sitofp(values, _FLOATS)

        return _TYPE(array, _index_type(array), types.intp), generate

    @intrinsic
    def store(typing_context, array, index, count, lanes):
        """Write the first `count` lanes from `array[index]` on."""
        if array.dtype != types.float32:
            return None

        def generate(context, builder, signature, arguments):
            count, lanes = arguments[2:]
            address = _address(context, builder, signature, arguments)
            pointer = builder.bitcast(address, _FLOATS.as_pointer())
            # A masked store is slow on AMD's Zen 3, even if its mask is full.
            is_whole = builder.icmp_signed(">=", count, count.type(LANES))
            with builder.if_else(is_whole, likely=True) as (whole, part):
                with whole:
                    builder.store(lanes, pointer, align=1)
                with part:
                    name, mask = (
                        f"llvm.masked.store.v{LANES}f32.p0",
                        _first_lanes_mask(builder, count),
                    )
                    _call_intrinsic(
                        builder, name, ir.VoidType(), lanes, pointer, cgutils.int32_t(1), mask
                    )
            return context.get_dummy_value()

        return types.none(array, _index_type(array), types.intp, _TYPE), generate

    @intrinsic(prefer_literal=True)
    def store_groups(typing_context, array, index, count, fields):
        """Write a group of values for each of the first `count` lanes: that lane of each field."""
        if array.dtype != types.float32 or fields.dtype != _TYPE:
            return None

        def generate(context, builder, signature, arguments):
            parts = cgutils.unpack_tuple(builder, arguments[3])
            parts += parts[:1] * ((1 << (len(parts) - 1).bit_length()) - len(parts))
            while len(parts) > 1:
                both = _integers(range(2 * parts[0].type.count))
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [builder.shuffle_vector(left, right, both) for left, right in pairs]
            order = np.add.outer(range(count.literal_value), np.arange(len(fields)) * LANES)
            groups = builder.shuffle_vector(parts[0], parts[0], _integers(order.ravel().tolist()))
            pointer = _address(context, builder, signature, arguments, len(fields))
            builder.store(groups, builder.bitcast(pointer, groups.type.as_pointer()), align=1)
            return context.get_dummy_value()

        return types.none(array, _index_type(array), count, fields), generate

    @intrinsic
    def where(typing_context, condition, chosen, otherwise):
        """Choose lane by lane, as `numpy.where` does."""

        def generate(context, builder, signature, arguments):
            test, *options = _as_lanes(context, builder, signature, arguments)
            return builder.select(_is_set(builder, test), *options)

        return _TYPE(condition, chosen, otherwise), generate

    def _take_with_avx2(builder, table, indices):
        """Generate `take` from AVX2's permutations, which have only eight lanes."""
        half = LANES // 2
        low, high = (_integers(range(start, start + half)) for start in (0, half))
        parts = []
        for lanes in (low, high):
            half_indices = builder.shuffle_vector(indices, indices, lanes)
            sources = (builder.shuffle_vector(table, table, part) for part in (low, high))
            options = (
                _call_intrinsic(builder, "llvm.x86.avx2.permps", x.type, x, half_indices)
                for x in sources
            )
            is_low = builder.icmp_signed("<", half_indices, _integers([half] * half))
            parts.append(builder.select(is_low, *options))
        return builder.shuffle_vector(*parts, _integers(range(LANES)))

    @intrinsic
    def take(typing_context, table, indices):
        """Return `table[indices]`, lane by lane."""

        def generate(context, builder, signature, arguments):
            table = arguments[0]
            indices = builder.fptosi(arguments[1], ir.VectorType(cgutils.int32_t, LANES))
            # LLVM has no portable permutation. Numba's cache is keyed by these features.
            features = context.codegen().magic_tuple()[2].split(",")
            if "+avx512f" in features:
                return _call_intrinsic(
                    builder, "llvm.x86.avx512.permvar.sf.512", _FLOATS, table, indices
                )
            if "+avx2" in features:
                return _take_with_avx2(builder, table, indices)
            taken = _FLOATS(None)
            for lane in map(cgutils.int32_t, range(LANES)):
                value = builder.extract_element(table, builder.extract_element(indices, lane))
                taken = builder.insert_element(taken, value, lane)
            return taken

        return _TYPE(_TYPE, _TYPE), generate

    @intrinsic
    def multiply_add(typing_context, left, right, onto):
        """`left * right + onto`, rounded once if the processor can."""

        def generate(context, builder, signature, arguments):
            operands = _as_lanes(context, builder, signature, arguments)
            return _call_intrinsic(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, *operands)

        return _TYPE(left, right, onto), generate
