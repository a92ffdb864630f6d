"""Reports of how far a long step has come, through the logger `kernelproof.progress`."""

import logging
import time

LOGGER = logging.getLogger("kernelproof.progress")
_EVERY_SECONDS = 10


class Countdown:
    """Counts the parts of a step. One that ends within ten seconds says nothing."""

    def __init__(self, step: str, unit: str, total: int) -> None:
        self._step, self._unit, self._total = step, unit, total
        self._start = self._told = time.monotonic()

    def reached(self, done: int) -> None:
        if (now := time.monotonic()) - self._told < _EVERY_SECONDS or not done:
            return
        self._told, told = now, f"{self._step}: {done:,}"
        if done < self._total:
            left = (now - self._start) * (self._total - done) / done
            LOGGER.info(f"{told} of {self._total:,} {self._unit}, about {_duration(left)} left")
        else:
            LOGGER.info(f"{told} {self._unit} so far")


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
