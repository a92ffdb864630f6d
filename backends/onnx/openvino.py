"""OpenVINO, on one of its devices and at a stated precision."""

from ...core.errors import HarnessError, Unavailable
from ...core.numerics import BFLOAT16, LIBRARY
from ...core.tensors import Array
from ...models.source import ModelSource
from ..base import Device, LoadedModel
from .packages import importing
from .refusals import OPENVINO

with importing("onnx", "openvino"):
    import onnx
    import openvino

    from .models import LoadedOnnx, file_or_bytes
    from .one_node import WIDENING, OneNodeBackend, Session, choice


class OpenVino(OneNodeBackend):
    """Left alone, OpenVINO picks bf16 or f16 where the hardware has it; here f32 is the default."""

    name = "openvino"
    default_examples = 60
    refusals = OPENVINO
    has_threads = True
    needs_weights = ("com.microsoft.MatMulNBits",)
    model_formats = frozenset({"onnx"})

    def __init__(self, device: str = "CPU", precision: str = "f32", weights: str = "both") -> None:
        super().__init__(weights)
        self.precision = choice("precision", precision, "f32", "f16", "bf16")
        self.core = openvino.Core()
        found = self.core.available_devices
        if device not in {*found, *(name.partition(".")[0] for name in found)}:
            raise Unavailable(
                f"OpenVINO finds no device {device}; choose from {', '.join(found)}, "
                "or install that device's driver"
            )
        self.target = device
        self._config = {"INFERENCE_PRECISION_HINT": self.precision}
        if precision == "f32" and device == "CPU":
            # Left alone, it rounds to 8 bits whatever it multiplies by quantised weights.
            self._config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
        self.numeric_model = {"f32": WIDENING, "bf16": BFLOAT16}.get(precision, LIBRARY)

    def prepare(self, model: onnx.ModelProto) -> Session:
        config = dict(self._config)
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
            compiled = self.core.compile_model(graph, self.target, self._config)
            request = compiled.create_infer_request()
            return lambda inputs: list(request.infer(list(inputs.values())).to_tuple())

        return LoadedOnnx(load, self.refusal)

    def device(self) -> Device:
        hardware = str(self.core.get_property(self.target, "FULL_DEVICE_NAME")).strip()
        return Device(
            f"{self.target} ({hardware}) at {self.precision}",
            {"openvino": openvino.__version__.partition("-")[0], "onnx": onnx.__version__},
            details={"device": self.target, "precision": self.precision, **self.details},
        )


def _input_names(model: onnx.ModelProto, compiled: openvino.CompiledModel) -> list[str]:
    """Ports go by position, since an input that is passed straight on takes the output's name."""
    declared = [port.name for port in model.graph.input]
    if len(declared) != len(compiled.inputs):
        raise HarnessError(f"OpenVINO has {len(compiled.inputs)} ports for the inputs {declared}")
    return declared
