"""`kernelproof.select_backend`."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from .checking import PathLike
from .core.errors import Unavailable, UsageError
from .core.settings.backend_argument import without_secrets
from .core.settings.options import Settings
from .harness.checks.models.subjects import objection, prepare
from .harness.session import Session

_GPU_FIRST = (
    *("opencl", "opengl", "tfjs-webgpu", "tfjs-webgl"),
    *("onnxruntime", "openvino", "tfjs-wasm", "tfjs-cpu"),
)
_log = logging.getLogger("kernelproof")


class Selection(str):
    """The chosen backend, as it was written in `prefer`."""

    device: str
    passed_over: dict[str, str]  # why, for each that came before it


class NoBackendWorks(Unavailable):
    def __init__(self, message: str, passed_over: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.passed_over = dict(passed_over or {})


def select_backend(
    model: PathLike,
    prefer: Sequence[str] | str = _GPU_FIRST,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | None = None,
    timeout: float = Settings.timeout,
    warmup_budget: float | None = None,
    profile: PathLike | None = None,
    tfjs: PathLike | None = None,
    ortweb: PathLike | None = None,
    seed: int = 0,
) -> Selection:
    """Return the first backend in `prefer` on which the model loads, warms up and is right.

    Each is tried in a worker, which is ended if a step takes more than `timeout` seconds. Why one
    was passed over is logged as a warning, and kept in the result. Raises `NoBackendWorks`, or
    `UsageError` for bad input.
    """
    backends = (prefer,) if isinstance(prefer, str) else tuple(prefer)
    if not backends:
        raise UsageError('prefer: it is empty; name a backend, as in prefer=["opengl", "opencl"]')
    paths = {"tfjs": tfjs, "ortweb": ortweb, "profile": profile}
    limits = {"timeout": timeout, "warmup_budget": warmup_budget}
    settings = Settings.of(backends=backends, seed=seed, **paths, **limits)
    passed_over: dict[str, str] = {}
    with Session(settings) as session:
        case = prepare(os.fspath(model), seed, shapes, inputs)
        for runner in session.runners:
            name = runner.spec.argument
            if (reason := objection(session, runner, case)) is None:
                chosen = Selection(next(b for b in backends if without_secrets(b) == name))
                chosen.device, chosen.passed_over = runner.info.device, passed_over
                return chosen
            runner.close()
            passed_over[name] = reason
            _log.warning("kernelproof passed over %s: %s", name, reason)
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in passed_over.items())
    raise NoBackendWorks(
        f"no backend runs {os.fspath(model)}; add another to `prefer`, or fix one:{reasons}",
        passed_over,
    )
