"""numba intrinsics for SIMD vectors of 16 float32 lanes. They can be called only from kernels.

numba vectorises a simple loop, but does not keep several accumulators in registers, which makes convolution
three times as fast. LLVM splits a vector to fit the processor's registers. No index is bounds-checked.

An intrinsic takes the typing context and its argument types, and returns a signature and a code generator.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 16
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32 = ir.IntType(32)
_INT32_VECTOR = ir.VectorType(_INT32, LANES)


class _VectorType(types.Type):
    pass


_vector_type = _VectorType("float32x16")
register_model(_VectorType)(lambda manager, type_: models.PrimitiveModel(manager, type_, _FLOAT_VECTOR))
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    pointer = _get_element_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _FLOAT_VECTOR.as_pointer())


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(_FLOAT_VECTOR(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INT32_VECTOR(None))


@_intrinsic
def zeros(_: Any) -> Any:
    """Return a vector of zeros."""
    return _vector_type(), lambda *_: _FLOAT_VECTOR(None)


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return ``array.flat[index : index + LANES]`` of a contiguous float32 array."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *arguments), align=4)

    return _vector_type(array, types.intp), generate_code


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to ``array.flat[index : index + LANES]`` of a contiguous float32 array."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_vector_pointer(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, _vector_type), generate_code


@_intrinsic
def add_scaled(_: Any, accumulator: Any, vector: Any, factor: Any) -> Any:
    """Return ``accumulator + vector * factor`` for a scalar `factor`, fused where the processor can."""

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[1], _broadcast_scalar(builder, arguments[2]), flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _vector_type(_vector_type, _vector_type, types.float32), generate_code


@_intrinsic
def maximum(_: Any, vector: Any, lower_bound: Any) -> Any:
    """Return the elementwise maximum of `vector` and the scalar `lower_bound`."""

    def generate_code(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bound = _broadcast_scalar(builder, arguments[1])
        return builder.select(builder.fcmp_ordered(">", arguments[0], bound), arguments[0], bound)

    return _vector_type(_vector_type, types.float32), generate_code


@_intrinsic
def gather_pairs(_: Any, array: Any, offset: Any, indices: Any, start: Any) -> Any:
    """Return the vectors ``array[i]`` and ``array[i + 1]``, with i = ``offset + indices[start:][:LANES]``.

    `array` is flat uint16 and `indices` is uint32. Each pair is read as one little-endian 32-bit word.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = _get_element_pointer(context, builder, array, *arguments[:2])
        index_data = _get_element_pointer(context, builder, indices, *arguments[2:])
        pairs = _INT32_VECTOR(ir.Undefined)
        for lane in map(_INT32, range(LANES)):
            index = builder.zext(builder.load(builder.gep(index_data, [lane])), ir.IntType(64))
            pair = builder.load(builder.bitcast(builder.gep(data, [index]), _INT32.as_pointer()), align=2)
            pairs = builder.insert_element(pairs, pair, lane)
        halves = builder.and_(pairs, _INT32_VECTOR(0xFFFF)), builder.lshr(pairs, _INT32_VECTOR(16))
        vectors = [builder.sitofp(half, _FLOAT_VECTOR) for half in halves]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_vector_type, 2)(array, types.intp, indices, types.intp), generate_code
