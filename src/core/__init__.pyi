from .case import Case as Case, CaseFile as CaseFile
from .dtypes import (
    BACKEND_DTYPES as BACKEND_DTYPES,
    DTYPES as DTYPES,
    EXTRA_DTYPES as EXTRA_DTYPES,
    FLOAT8 as FLOAT8,
    DType as DType,
    describe_dtype as describe_dtype,
    dtype_name as dtype_name,
    dtype_of as dtype_of,
)
from .tensors import (
    MAX_ELEMENTS as MAX_ELEMENTS,
    MAX_RANK as MAX_RANK,
    Array as Array,
    Shape as Shape,
    Tensors as Tensors,
    all_identical as all_identical,
    all_of as all_of,
    any_of as any_of,
    as_tensor as as_tensor,
    distance as distance,
    identical as identical,
    peak as peak,
    tensor_from_json as tensor_from_json,
    tensor_to_json as tensor_to_json,
    to_bytes as to_bytes,
    to_text as to_text,
)
