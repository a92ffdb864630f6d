"""The groups of dtypes that ONNX ops take, and the numbers by which attributes name them."""

from typing import Literal, TypeAlias, get_args

from ...core import Case
from ..drawing import Draw

FLOATS = ("float32", "float16", "float64", "bfloat16")
BYTES = ("uint8", "int8")
INTEGERS = ("int64", "int32", *BYTES, "int16", "uint16", "uint32", "uint64")
WIDE = (*FLOATS, "int64", "int32", "uint32", "uint64")
SIGNED = (*FLOATS, "int64", "int32", "int8", "int16")
NUMBERS = (*FLOATS, *INTEGERS)
EVERY = (*NUMBERS, "bool")

FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
POWERS_OF_TWO = "float8_e8m0fnu"  # for scales
NARROW_FLOATS = (*FLOAT8, "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn")
NARROW_LEVELS = ("int4", "uint4", "int2", "uint2", *NARROW_FLOATS)
NARROW = (*NARROW_LEVELS, POWERS_OF_TWO)
MOVABLE = tuple(dtype for dtype in NARROW if "float6" not in dtype)  # by ops that only reshape

# The numbers of TensorProto.DataType.
DataType: TypeAlias = Literal[1, 2, 3, 6, 7, 9, 10, 4, 5, 11, 12, 13, 16]
NarrowLevels: TypeAlias = Literal[22, 21, 26, 25, 17, 18, 19, 20, 23, 27, 28]
DATA_TYPES = {1: "float32", 2: "uint8", 3: "int8", 6: "int32", 7: "int64", 9: "bool", 10: "float16"}
DATA_TYPES |= {4: "uint16", 5: "int16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"}
CODES = {name: number for number, name in DATA_TYPES.items()}
DATA_TYPES |= zip((*get_args(NarrowLevels), 24), NARROW, strict=True)
ALL_CODES = {name: number for number, name in DATA_TYPES.items()}


def draw_data_type(draw: Draw, *among: str) -> int:
    return CODES[draw.pick_dtype(*among or CODES)]


def named_data_types(case: Case) -> list[str]:
    names = ("to", "dtype", "output_dtype", "output_datatype")
    return [DATA_TYPES[number] for name in names if (number := case.attrs.get(name))]


def without(dtypes: tuple[str, ...], *left_out: str) -> tuple[str, ...]:
    return tuple(dtype for dtype in dtypes if dtype not in left_out)


def draw_index_dtype(draw: Draw) -> str:
    return draw.pick("int64", "int64", "int32")
