"""A plan is a function of a job, the op's inputs and its attributes, all by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..job import Job
from ..memory import Tensor

Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor]])


@dataclass(frozen=True)
class Plan:
    function: Callable[..., Tensor | Sequence[Tensor]]
    on_host: bool

    def __call__(
        self, job: Job, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any]
    ) -> list[Tensor]:
        if "0" in inputs:
            variadic = [inputs[str(index)] for index in range(len(inputs))]
            outputs = self.function(job, *variadic, **attrs)
        else:
            outputs = self.function(job, **inputs, **attrs)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)


PLANS: dict[str, Plan] = {}


def plan(*ops: str, on_host: bool = False) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        PLANS.update(dict.fromkeys(ops, Plan(function, on_host)))
        return function

    return declare
