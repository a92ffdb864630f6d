"""Fitting a kernel's cases into a time limit, although a call that has begun can't be stopped."""

import math
import time
from collections.abc import Sequence

import numpy as np

_TRUSTED_GROWTH = 32  # of an axis, beyond which its time is taken to grow in proportion
_FEWEST_TO_FIT = 8


class Clock:
    """Says which cases fit in the time that is left, from how long those before them took."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, time.monotonic() + seconds
        self._sizes: list[Sequence[int]] = []
        self._times: list[float] = []

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def note(self, sizes: Sequence[int], seconds: float) -> None:
        if sizes and all(sizes):
            self._sizes.append(sizes)
            self._times.append(max(seconds, 1e-6))

    def allows(self, sizes: Sequence[int], share: float, kept: float = 0) -> bool:
        """Say whether a case is likely to need at most `share` of the time, and leave `kept`."""
        if self._seconds == math.inf or not self._times:
            return True
        seen, wanted = np.log(self._sizes), np.log(np.maximum(sizes or 1, 1))
        growth, trusted = np.maximum(wanted - seen, 0), math.log(_TRUSTED_GROWTH)
        slower = np.minimum(growth, trusted) @ self._powers() + np.maximum(growth - trusted, 0).sum(
            1
        )
        room = min(self.left - kept * self._seconds, share * self._seconds)
        return bool(np.min(self._times * np.exp(slower)) <= room)

    def _powers(self) -> np.ndarray:
        """Return a generous guess of the power of each axis by which the time grows.

        An interpreter's time goes with the rows of its grid, and hardly with their width.
        """
        seen = np.log(self._sizes)
        if len(seen) < _FEWEST_TO_FIT:
            return np.ones(seen.shape[1])
        fit, *_ = np.linalg.lstsq(np.c_[seen, np.ones(len(seen))], np.log(self._times))
        return np.where(np.ptp(seen, axis=0) > 1, np.clip(2 * fit[:-1] + 0.2, 0, 1), 1)
