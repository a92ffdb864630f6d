"""ONNX Runtime, on any one of its execution providers."""

import platform
from collections.abc import Set as AbstractSet
from functools import partial

from ...core.errors import Unavailable
from ...core.numerics import LIBRARY
from ...models.source import UNOPTIMIZED, ModelSource
from ..base import Device, LoadedModel
from .packages import importing
from .refusals import ONNXRUNTIME

with importing("onnx", "onnxruntime"):
    import onnx
    import onnxruntime
    from onnxruntime.capi import _pybind_state as native

    from .models import LoadedOnnx, file_or_bytes
    from .one_node import WIDENING, OneNodeBackend, Session, choice, schemas

CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4  # errors reach the caller as exceptions


class OnnxRuntime(OneNodeBackend):
    name = "onnxruntime"
    refusals = ONNXRUNTIME
    model_formats = frozenset({"onnx", "onnx" + UNOPTIMIZED})

    def __init__(self, provider: str = CPU, optimize: str = "on", weights: str = "fed") -> None:
        super().__init__(weights)
        self.optimize = choice("optimize", optimize, "on", "off") == "on"
        if provider not in (installed := onnxruntime.get_available_providers()):
            raise Unavailable(
                f"this onnxruntime has no {provider}; choose from {', '.join(installed)}, "
                "or install a build that has it, such as onnxruntime-gpu"
            )
        self.provider = provider
        self.numeric_model = WIDENING if provider == CPU else LIBRARY
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)

    def ops(self) -> AbstractSet[str]:
        kernels = [
            kernel
            for kernel in native.get_all_opkernel_def()
            if kernel.provider == self.provider and not kernel.domain
        ]
        if not kernels:
            return schemas().keys()  # a provider that compiles graphs decides call by call
        present = {
            name
            for kernel in kernels
            if (name := f"onnx.{kernel.op_name}") in schemas()
            and kernel.version_range[0] <= schemas()[name].since_version <= kernel.version_range[1]
        }
        # It runs an op that has no kernel as the function that ONNX defines it by.
        return present | {name for name, schema in schemas().items() if _is_function(schema)}

    def session_options(self) -> onnxruntime.SessionOptions:
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = (
            levels.ORT_ENABLE_ALL if self.optimize else levels.ORT_DISABLE_ALL
        )
        options.log_severity_level = _FATAL_ONLY
        return options

    def prepare(self, model: onnx.ModelProto) -> Session:
        options = self.session_options()
        options.intra_op_num_threads = 1  # a pool for each session would cost more than its cases
        options.enable_cpu_mem_arena = False  # or an unwritten output holds an earlier answer
        if self.provider != CPU:
            # Or the CPU's answers would pass as this provider's.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, [self.provider], enable_fallback=False
        )
        return partial(session.run, None)

    def load_model(self, source: ModelSource) -> LoadedModel:
        def load() -> Session:
            options = self.session_options()
            if source.format.endswith(UNOPTIMIZED):
                options.graph_optimization_level = (
                    onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
                )
            # As in an app, the CPU takes the nodes that the provider lacks, but not a failed run.
            session = onnxruntime.InferenceSession(
                file_or_bytes(source), options, [self.provider], enable_fallback=False
            )
            return partial(session.run, list(source.outputs))

        return LoadedOnnx(load, self.refusal)

    def device(self) -> Device:
        return Device(
            f"{self.provider} on {platform.machine()}",
            {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__},
            details={"provider": self.provider, "optimize": self.optimize, "weights": self.weights},
        )


def _is_function(schema: onnx.defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
