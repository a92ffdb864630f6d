"""Finding the backends that run on a machine's GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from ..backends.catalog import catalog, parse_backend
from ..core.errors import UsageError
from ..core.results import BackendInfo
from ..core.settings.options import Settings
from .workers.runner import Runner


def find_gpu_backends(settings: Settings) -> tuple[dict[str, int], dict[str, BackendInfo]]:
    """Return the default count of cases of each backend on a GPU, and why the others have none.

    Backends that the settings name are taken as they are, on whatever device.
    """
    found: dict[str, int] = {}
    absent: dict[str, BackendInfo] = {}
    for name, arguments in _candidates(settings):
        devices, reason = set(), ""
        for argument in arguments:
            try:
                info, examples = _started(argument, settings)
            except UsageError:
                if settings.backends:
                    raise
                break  # its devices are numbered, and that was one past the last
            if not info.available or (info.software and not settings.backends):
                reason = reason or info.reason or f"it has no GPU, only {info.device}"
            elif info.device not in devices:  # a second card of one model shows nothing new
                devices.add(info.device)
                found[argument] = examples
        if not devices:
            absent[name] = BackendInfo(False, reason=reason, argument=name)
    return found, absent


def _candidates(settings: Settings) -> Iterator[tuple[str, list[str]]]:
    for argument in settings.backends:
        yield parse_backend(argument, settings).argument, [argument]
    for name, entry in () if settings.backends else catalog().items():
        if entry.on_gpu:
            yield name, [f"{name}:{options}".rstrip(":") for options in entry.on_gpu]


def _started(argument: str, settings: Settings) -> tuple[BackendInfo, int]:
    runner = Runner(replace(parse_backend(argument, settings), required=False), settings)
    try:
        info = runner.info
        return info, runner.description.default_examples if info.available else 0
    finally:
        runner.close()
