"""ONNX Runtime, on any one of its execution providers."""

import re
import sys
from collections.abc import Callable, Hashable, Sequence, Set as AbstractSet
from contextlib import suppress
from functools import cache, partial

from ...core import NARROW
from ...core.errors import Unavailable, UsageError
from ...core.stderr import stderr_to_file
from ...models.source import EVERY_PASS, ModelSource
from ..base import Device, LoadedModel
from .packages import importing
from .refusals import ONNXRUNTIME

with importing("onnx", "onnxruntime"):
    import onnx
    import onnxruntime
    from onnxruntime.capi import _pybind_state as native

    from ...models.onnx.microsoft import op_name
    from .cpu_session import CpuSession
    from .graph_model import OVERRIDDEN
    from .models import LoadedOnnx, file_or_bytes, proto_of
    from .one_node import Session, choice, smallest_model
    from .opsets import schema_at, usual_version
    from .ort_values import calling
    from .passes import WithPasses
    from .placement import on_host
    from .providers import CPU, hardware_of, numerics_of, optimized
    from .together import RunsTogether

_FATAL_ONLY = 4  # errors reach the caller as exceptions
_VERBOSE, _INFORMATION = 0, 1
_WITHOUT_LIBRARIES = {CPU, "AzureExecutionProvider"}
_NO_KERNEL = re.compile(r"Could not find an implementation for \S+ node with name 'node'")


class OnnxRuntime(WithPasses, RunsTogether):
    """ONNX Runtime as a backend. An option with a dot in its name configures the session.

    With `provider.` before its name it goes to the provider instead, as in `provider.use_tf32=0`.
    """

    name = "onnxruntime"
    refusals = ONNXRUNTIME
    has_threads = True
    kept_sessions = 1  # the next one is made sooner in memory that the processor still holds
    extra_dtypes = (
        frozenset({"bfloat16", "float64", "int16", "uint16", "uint32", "uint64"}) | NARROW
    )
    model_formats = frozenset({"onnx"})

    def __init__(
        self, provider: str = CPU, optimize: str = "on", weights: str = "both", **entries: str
    ) -> None:
        super().__init__(weights)
        self.optimize = choice("optimize", optimize, "on", "off") == "on"
        for name in (name for name in entries if "." not in name):
            raise UsageError(
                f"onnxruntime has no option {name}; it takes provider, optimize, weights, "
                "provider.KEY and session.KEY"
            )
        if provider not in (installed := onnxruntime.get_available_providers()):
            raise Unavailable(
                f"this onnxruntime has no {provider}; choose from {', '.join(installed)}, "
                "or install a build that has it, such as onnxruntime-gpu"
            )
        self.provider, self._entries = provider, entries
        self._no_kernel: dict[Hashable, Callable[[], Exception]] = {}
        self._shared_options = cache(self._options_for_cases)
        self._provider_options = {
            name.removeprefix("provider."): value
            for name, value in entries.items()
            if name.startswith("provider.")
        }
        numerics = numerics_of(provider, self._provider_options)
        self.numeric_model = optimized(numerics) if self.optimize else numerics
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        if provider != CPU:
            self._session(smallest_model(), self.session_options())

    def ops(self) -> AbstractSet[str]:
        loadable = super().ops()
        # The list of kernels loads every provider, and one without its libraries ends the process.
        if not _WITHOUT_LIBRARIES.issuperset(onnxruntime.get_available_providers()):
            return loadable  # it decides call by call
        ranges: dict[str, list[tuple[int, int]]] = {}
        for kernel in native.get_all_opkernel_def():
            if kernel.provider == self.provider:
                op = op_name(kernel.domain, kernel.op_name)
                ranges.setdefault(op, []).append(kernel.version_range)

        def runs(op: str) -> bool:
            schema = schema_at(op, usual_version(op, self.newest_opset))
            has_kernel = any(
                low <= schema.since_version <= high for low, high in ranges.get(op, ())
            )
            # It runs an op that has no kernel as the function that ONNX defines it by.
            return has_kernel or _is_function(schema)

        return set(filter(runs, loadable)) if ranges else loadable

    def joins_calls(self) -> bool:
        # A subclass may count on seeing each call by itself, and a provider on the order of calls.
        kind = type(self)
        is_plain = kind.prepare is OnnxRuntime.prepare and kind.run is OnnxRuntime.run
        return self.provider == CPU and is_plain

    def survives_fork(self) -> bool:
        return self.provider == CPU and sys.platform == "linux"

    def session_options(self) -> onnxruntime.SessionOptions:
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = (
            levels.ORT_ENABLE_ALL if self.optimize else levels.ORT_DISABLE_ALL
        )
        options.log_severity_level = _FATAL_ONLY
        for name, value in self._entries.items():
            if not name.startswith("provider."):
                options.add_session_config_entry(name, value)
        return options

    def _session(
        self,
        model: str | bytes,
        options: onnxruntime.SessionOptions,
        disabled: Sequence[str] = (),
        *,
        as_an_app: bool = False,
    ) -> onnxruntime.InferenceSession | CpuSession:
        providers = [(self.provider, self._provider_options)]
        if EVERY_PASS in disabled:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self.provider == CPU and not self._provider_options and not as_an_app:
            return CpuSession(model, options, disabled)
        session = onnxruntime.InferenceSession(
            model, options, providers, enable_fallback=False, disabled_optimizers=set(disabled)
        )
        # A provider that can't start is dropped with no error, and the CPU would get its credit.
        if self.provider not in session.get_providers():
            raise Unavailable(
                f"{self.provider} did not start, and onnxruntime fell back to the CPU; "
                "install the driver and libraries that this build needs"
            )
        return session

    def _options_for_cases(self, threads: int) -> onnxruntime.SessionOptions:
        options = self.session_options()
        options.intra_op_num_threads = threads
        if "session.intra_op.allow_spinning" not in self._entries:  # kept sessions would spin
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False  # or an unwritten output holds an earlier answer
        if self.provider != CPU:
            # Or the CPU's answers would pass as this provider's.
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return options

    def prepare(self, model: onnx.ModelProto) -> Session:
        make = self._options_for_cases if self.disabled else self._shared_options
        # A session that fails takes twice as long as one that doesn't, and one in seven does.
        if (lookup := _kernel_lookup(model)) in self._no_kernel:
            raise self._no_kernel[lookup]()
        try:
            session = self._session(model.SerializeToString(), make(self.threads), self.disabled)
        except Exception as error:
            if lookup and _NO_KERNEL.search(str(error)):
                self._no_kernel[lookup] = partial(type(error), *error.args)
            raise
        return calling(session)

    def load_model(self, source: ModelSource) -> LoadedModel:
        def load() -> Session:
            # As in an app, the CPU takes the nodes that the provider lacks, but not a failed run.
            model, options = file_or_bytes(source), self.session_options()
            session = self._session(model, options, source.disabled, as_an_app=True)
            return calling(session, list(source.outputs))

        return LoadedOnnx(load, self.refusal)

    def host_nodes(self, source: ModelSource) -> Sequence[tuple[str, str]]:
        if self.provider == CPU:
            return ()
        log, _ = self.log_of_loading(file_or_bytes(source), (), _VERBOSE)
        return on_host(log.splitlines(), proto_of(source))

    def log_of_loading(
        self, model: str | bytes, disabled: Sequence[str], level: int = _INFORMATION
    ) -> tuple[str, bool]:
        options, loaded = self.session_options(), False
        options.log_severity_level, options.intra_op_num_threads = level, 1
        with stderr_to_file() as log:
            with suppress(Exception):  # the fault may be that it doesn't load
                self._session(model, options, disabled)
                loaded = True
            log.seek(0)
            return log.read().decode(errors="replace"), loaded

    def graph_setups(self) -> Sequence[Sequence[str]]:
        return [*super().graph_setups(), [OVERRIDDEN]]

    def device(self) -> Device:
        return Device(
            f"{self.provider} on {hardware_of(self.provider, self._provider_options)}",
            {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__},
            details={"provider": self.provider, "optimize": self.optimize, **self.details}
            | self._entries,
        )


def _kernel_lookup(model: onnx.ModelProto) -> Hashable:
    """Return all by which the runtime picks the kernel of a call's one node; None for a graph."""
    graph = model.graph
    if len(graph.node) != 1 or (node := graph.node[0]).name != "node":
        return None
    op, opset = op_name(node.domain, node.op_type), model.opset_import[0].version
    types = {(port.name, port.type.tensor_type.elem_type) for port in graph.input}
    types |= {(tensor.name, tensor.data_type) for tensor in graph.initializer}
    attributes = () if _inputs_fix_types(op, opset) else node.attribute
    settings = tuple(attribute.SerializeToString() for attribute in attributes)
    return op, opset, frozenset(types), len(node.output), settings


@cache
def _inputs_fix_types(op: str, opset: int) -> bool:
    """Say whether the types of a node's outputs follow from those of its required inputs."""
    schema = schema_at(op, opset)
    given = {formal.type_str for formal in schema.inputs[: schema.min_input]}
    return not schema.domain and all(
        formal.type_str in given or len(formal.types) == 1 for formal in schema.outputs
    )


def _is_function(schema: onnx.defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
