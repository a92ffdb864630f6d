"""OpenVINO, on one of its devices and at a stated precision."""

from dataclasses import replace

from ...core import Array
from ...core.errors import HarnessError, Unavailable
from ...core.numerics import BFLOAT16, FLOAT16, LIBRARY, NumericModel
from ...models.source import IN_MODEL, ModelSource
from ..base import Device, LoadedModel
from .packages import importing
from .refusals import OPENVINO

with importing("onnx", "openvino"):
    import onnx
    import openvino

    from .models import LoadedOnnx, file_or_bytes
    from .one_node import WIDENING, OneNodeBackend, Session, choice

_PRECISION = "INFERENCE_PRECISION_HINT"
_NUMERICS = {"f32": WIDENING, "f16": FLOAT16, "bf16": BFLOAT16}


def numerics_of(device: str, precision: str) -> NumericModel:
    """Return OpenVINO's numeric model. Its GPU plugin has Winograd kernels and float16 sums."""
    model = _NUMERICS.get(precision, LIBRARY)
    if device == "CPU":
        return model
    model = LIBRARY if model is WIDENING else model
    return replace(model, name=f"{model.name}, fast convolution", fast_convolution=True)


class OpenVino(OneNodeBackend):
    """OpenVINO as a backend. Ops are tested at f32, unless `precision` names another.

    A model gets the runtime's own defaults: the precision that it picks for the device, and dynamic
    quantisation of whatever is multiplied by quantised weights.
    """

    name = "openvino"
    default_examples = 60
    default_graphs = 300  # its passes go wrong on one graph in a hundred
    hung_after_cpu_seconds = 3  # a small case compiles in a tenth of a second
    refusals = OPENVINO
    has_threads = True
    needs_weights = ("com.microsoft.MatMulNBits",)
    model_formats = frozenset({"onnx"})

    def __init__(self, device: str = "CPU", precision: str = "", weights: str = "both") -> None:
        super().__init__(weights)
        self.precision = choice("precision", precision or "f32", *_NUMERICS)
        self.core = openvino.Core()
        found = self.core.available_devices
        if device not in {*found, *(name.partition(".")[0] for name in found)}:
            raise Unavailable(
                f"OpenVINO finds no device {device}; choose from {', '.join(found)}, "
                "or install that device's driver"
            )
        self.target = device
        self._config = {_PRECISION: self.precision}
        if self.precision == "f32" and device == "CPU":
            self._config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        self._app_config = {_PRECISION: precision} if precision else {}
        self._app_precision = (
            precision or self.core.get_property(device, _PRECISION).get_type_name()
        )
        self.numeric_model = numerics_of(device, self.precision)

    def numerics_in_models(self) -> NumericModel:
        return replace(numerics_of(self.target, self._app_precision), dynamic_quantization="all")

    def prepare(self, model: onnx.ModelProto) -> Session:
        config = dict(self._app_config if IN_MODEL in self._setup else self._config)
        if self.target == "CPU":
            config |= {"INFERENCE_NUM_THREADS": str(self.threads), "ENABLE_CPU_PINNING": "NO"}
        graph = self.core.read_model(model.SerializeToString())
        compiled = self.core.compile_model(graph, self.target, config)
        request = compiled.create_infer_request()
        names = _input_names(model, compiled)

        def session(inputs: dict[str, Array]) -> list[Array]:
            return list(request.infer([inputs[name] for name in names]).to_tuple())

        return session

    def load_model(self, source: ModelSource) -> LoadedModel:
        def load() -> Session:
            graph = self.core.read_model(file_or_bytes(source))
            compiled = self.core.compile_model(graph, self.target, self._app_config)
            request = compiled.create_infer_request()
            return lambda inputs: list(request.infer(list(inputs.values())).to_tuple())

        return LoadedOnnx(load, self.refusal)

    def device(self) -> Device:
        hardware = str(self.core.get_property(self.target, "FULL_DEVICE_NAME")).strip()
        differs = self._app_precision != self.precision
        in_models = f", and at {self._app_precision} in models" if differs else ""
        precisions = {"precision": self.precision, "model_precision": self._app_precision}
        return Device(
            f"{self.target} ({hardware}) at {self.precision}{in_models}",
            {"openvino": openvino.__version__.partition("-")[0], "onnx": onnx.__version__},
            details={"device": self.target, **precisions, **self.details},
        )


def _input_names(model: onnx.ModelProto, compiled: openvino.CompiledModel) -> list[str]:
    """Match ports by position, since an input that passes straight on has the output's name."""
    declared = [port.name for port in model.graph.input]
    if len(declared) != len(compiled.inputs):  # it drops those that it doesn't need
        kept = set().union(*(port.get_names() for port in compiled.inputs))
        declared = [name for name in declared if name in kept]
    if len(declared) != len(compiled.inputs):
        raise HarnessError(f"OpenVINO has {len(compiled.inputs)} ports for the inputs {declared}")
    return declared
