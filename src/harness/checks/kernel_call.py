"""Calling a kernel, which is a function in this process, on one case."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...backends import oclgrind
from ...core import Case, identical
from ...core.arrays import as_results
from ...core.errors import InputChanged, KernelproofError, Unsupported, UsageError, naming
from ...core.mismatch import Mismatch
from ...core.numerics import NumericModel
from ...core.text import one_line
from ...reference.bounds.storage import uploaded
from ...reference.op import Op
from ..workers.junk import JUNK, junk_in_new_memory, soil_caches
from ..workers.op_tasks import Answer, mismatch_of


class Kernel(ABC):
    def __init__(self, function: Callable[..., Any], numerics: NumericModel) -> None:
        if not callable(function):
            raise UsageError(f"kernel: must be a function, not {function!r:.60}; pass it first")
        self.function, self.numerics = function, numerics
        self._raised: dict[Mismatch, BaseException] = {}

    def dealt(self, case: Case, rng: np.random.Generator, is_large: bool) -> Case:
        """Return a generated case with the choices that only this kind of kernel has."""
        return case

    def remarks(self) -> Sequence[str]:
        """Return what the summary should say of the calls so far."""
        return ()

    def exception_of(self, mismatch: Mismatch) -> BaseException | None:
        return self._raised.get(mismatch)

    def answer(self, case: Case, junk: int = JUNK, output_bytes: Sequence[int] = ()) -> Answer:
        """Run one case. This process has no deadline, and can't be restarted."""
        if oclgrind.is_too_slow_for(case):
            return Answer(declined=oclgrind.TOO_LARGE, unclaimed=True)
        try:
            with junk_in_new_memory(junk), oclgrind.watching(), np.errstate(all="ignore"):
                sent = uploaded(case, self.numerics)
                return self._call(sent, lambda: soil_caches(junk, output_bytes))
        except Unsupported as reason:
            return Answer(declined=one_line(reason, 160) or "no reason given")
        except KernelproofError:
            raise
        except Exception as error:
            mismatch = mismatch_of(error)
            if mismatch.kind == "error" and any(not x.size for x in case.inputs.values()):
                return Answer(declined="it takes no empty input")
            self._raised[mismatch] = error
            return Answer(mismatch=mismatch)

    @abstractmethod
    def _call(self, case: Case, soil: Callable[[], None]) -> Answer:
        """Call the function, after `soil` has put junk in the memory that it will get."""


class NumpyKernel(Kernel):
    """A kernel that gets NumPy arrays and the attributes as keywords."""

    def __init__(self, function: Callable[..., Any], numerics: NumericModel, op: Op) -> None:
        super().__init__(function, numerics)
        self._op = op

    def _call(self, case: Case, soil: Callable[[], None]) -> Answer:
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        arguments = self._fitted({**inputs, **copy.deepcopy(dict(case.attrs))})
        soil()
        returned = self.function(**arguments)
        with naming("the kernel's result"):
            outputs = as_results(returned)
        for name, array in inputs.items():
            in_place = any(np.may_share_memory(array, output) for output in outputs)
            if not in_place and not identical(array, case.inputs[name]):
                return Answer(mismatch=mismatch_of(InputChanged(name)))
        return Answer(tuple(output.copy() for output in outputs))  # it may use its buffer again

    def _fitted(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords, less any attribute that is at its default and the kernel lacks."""
        try:
            signature = inspect.signature(self.function)
        except ValueError:  # of a compiled function
            return dict(arguments)
        takes, attrs = signature.parameters, self._op.signature.attrs
        takes_any = any(each.kind is each.VAR_KEYWORD for each in takes.values())
        kept = {
            name: value
            for name, value in arguments.items()
            if takes_any or name in takes or name not in attrs or value != attrs[name].default
        }
        try:
            signature.bind(**kept)
        except TypeError as error:
            raise UsageError(
                f"kernel: it takes ({', '.join(takes)}), and {self._op.name} calls it with the "
                f"keywords {', '.join(arguments)}: {error}. Give its parameters those names"
            ) from None
        return kept
