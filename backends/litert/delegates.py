"""What XNNPACK and the GPU accelerator share, as delegates of an interpreter."""

from dataclasses import replace

import numpy as np

from ...core import Case
from ...core.errors import Unsupported
from ...models.tflite.from_case import FED, Type, unshaped_results, write_call
from ...models.tflite.program import Runnable
from .base import LiteRt, Session
from .interpreter import Interpreted

CUSTOM_OPS = frozenset({"tflite.Convolution2DTransposeBias"})  # which only they have


class Delegate(LiteRt):
    on_host = False

    def delegated_session(self, runnable: Runnable, *, is_node: bool) -> Session:
        return self.session(runnable)

    def case_session(self, runnable: Runnable, *, is_node: bool) -> Session:
        """Load a case's file. A delegate unpacks constants as it loads, with no kernel."""
        self.on_host = not runnable.entries[0].inputs
        if not self.on_host:
            return self.delegated_session(runnable, is_node=is_node)
        if not is_node:
            raise Unsupported("it has no kernel for a result that only constants decide")
        return Interpreted(runnable)

    def ran_on_host(self) -> bool:
        return self.on_host

    def result_types(self, case: Case) -> list[Type]:
        """Return the types by the interpreter's kernels, since a delegate needs them stated.

        An interpreter prepares those before it applies a delegate, so an app meets the same errors.
        """
        unshaped = unshaped_results(case)
        if case.op in CUSTOM_OPS:
            (batch, *sizes, _), (channels, *taps, _) = (
                case.inputs[x].shape for x in ("x", "filter")
            )
            strides = np.array([case.attrs["stride_h"], case.attrs["stride_w"]])
            size = strides * sizes + (0 if case.attrs["padding"] == "SAME" else taps - strides)
            return [("float32", (batch, *size.tolist(), channels))]
        setup = frozenset(word for word in case.setup if not word.startswith(FED))
        runnable = write_call(replace(case, setup=setup), unshaped)
        session, (entry,) = Interpreted(runnable), runnable.entries
        shapes = [tuple(y["shape"].tolist()) for y in session.interpreter.get_output_details()]
        if () in shapes and any(
            x.ndim for x in case.inputs.values()
        ):  # it may resize them as it runs
            shapes = [y.shape for y in session.run(entry, case.inputs)]
        return [(dtype, shape) for (dtype, _), shape in zip(unshaped, shapes, strict=True)]
