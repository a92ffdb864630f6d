"""Sharing out the time that `--minutes` gives."""

import time


class Pace:
    """Each generated row gets an equal share of the time that is left when it starts."""

    def __init__(self, minutes: float | None) -> None:
        self._end = time.monotonic() + 60 * (minutes or 0)
        self._row_ends = 0.0
        self._rows_left = 1.0

    def expect(self, rows: float) -> None:
        """Say how many generated rows this process will get."""
        self._rows_left = rows

    def start_row(self) -> None:
        now = time.monotonic()
        self._row_ends = now + (self._end - now) / max(self._rows_left, 1)
        self._rows_left -= 1

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._row_ends
