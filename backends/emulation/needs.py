"""How much of a device a piece of work takes, for the backends on which that can be measured."""

from dataclasses import dataclass

from ..base import Backend
from ..device.backend import DeviceBackend
from ..tfjs.adapter import TfjsBackend
from .loading import has_webgl_bridge


@dataclass(frozen=True)
class Needs:
    peak_bytes: int
    largest_buffer_bytes: int
    largest_texture: tuple[int, int] | None  # width and height, of the one with the most texels


def start_measuring(backend: Backend) -> None:
    if isinstance(backend, DeviceBackend):
        backend.reset_peaks()
    elif isinstance(backend, TfjsBackend) and has_webgl_bridge(backend):
        backend.call("faults.emptyPool")
        backend.call("faults.measure")


def measured_needs(backend: Backend) -> Needs | None:
    """Since `start_measuring`."""
    if isinstance(backend, DeviceBackend):
        peaks = backend.statistics()
        return Needs(peaks.peak_bytes, peaks.largest_buffer_bytes, peaks.largest_texture)
    if isinstance(backend, TfjsBackend) and has_webgl_bridge(backend):
        report = backend.call("faults.report")
        width, height = report["largest_texture"]
        texture = (width, height) if width else None
        return Needs(report["peak_bytes"], report["largest_bytes"], texture)
    return None
