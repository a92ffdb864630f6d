"""A backend with one core op and one of its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import kernelproof


class Acme(kernelproof.Backend):
    name = "acme"

    def ops(self) -> set[str]:
        return {"Relu", "acme.Swish"}

    def run(self, op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> list[Any]:
        x = inputs["x"]
        if op == "Relu":
            return [np.maximum(x, 0)]
        return [x / (1 + np.exp(-np.float32(attrs["beta"]) * x))]
