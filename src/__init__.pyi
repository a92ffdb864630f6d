from .backends.base import (
    Backend as Backend,
    Device as Device,
    LoadedModel as LoadedModel,
    ModelSupport as ModelSupport,
    Usage as Usage,
)
from .backends.opencl.discovery import opencl_device as opencl_device
from .backends.opencl.guarded import GuardedBuffers as GuardedBuffers
from .checking import ModelReport as ModelReport, check as check
from .comparing import ComparisonReport as ComparisonReport, compare as compare
from .core.errors import (
    Crashed as Crashed,
    KernelproofError as KernelproofError,
    MemoryFault as MemoryFault,
    Unavailable as Unavailable,
    Unsupported as Unsupported,
    UsageError as UsageError,
)
from .core.numerics import (
    BFLOAT16 as BFLOAT16,
    FLOAT16 as FLOAT16,
    GLSL as GLSL,
    LIBRARY as LIBRARY,
    OPENCL as OPENCL,
    TF32 as TF32,
    WGSL as WGSL,
    Accuracy as Accuracy,
    NumericModel as NumericModel,
)
from .core.results import Finding as Finding, Result as Result, Status as Status
from .kernels import (
    KernelFailure as KernelFailure,
    assert_close as assert_close,
    cases as cases,
    check_kernel as check_kernel,
)
from .models.source import ModelSource as ModelSource
from .reference.formulas.ranges import Values as Values
from .reference.registry import evaluate as evaluate
from .selecting import (
    NoBackendWorks as NoBackendWorks,
    Selection as Selection,
    select_backend as select_backend,
)

__version__: str
