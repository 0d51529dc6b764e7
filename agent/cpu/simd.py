"""Vectors of 16 floats for Numba, which keeps none in registers by itself. Bounds are unchecked."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from . import LANES

_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


register_model(Vector)(partial(models.PrimitiveModel, be_type=_VECTOR))
# Numba hides an intrinsic's first parameter from its callers, which a type checker cannot follow.
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


@_intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """array[start : start + 16]"""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Vector()(array, start), generate


@_intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """array[start : start + 16] = vector"""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, start, vector), generate


@_intrinsic
def add_product(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor * vector"""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        product = builder.fmul(_spread(builder, values[1]), values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return total(total, types.float32, vector), generate


@_intrinsic
def spread(_: Any, number: Any) -> Any:
    """The number, 16 times."""
    return Vector()(types.float32), lambda _, builder, __, values: _spread(builder, values[0])


@_intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), values[1], values[0])

    return first(first, second), generate


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _VECTOR.as_pointer())
