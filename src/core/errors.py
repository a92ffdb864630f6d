"""The errors that end a command with one line, and the exit statuses."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILURES = 1
    USAGE = 2
    UNAVAILABLE = 3
    HARNESS = 4
    INTERRUPTED = 130


class KernelproofError(Exception):
    """An error whose message is all the user needs: the cause and the fix."""

    exit_status = Exit.HARNESS


class UsageError(KernelproofError, ValueError):
    """Bad usage or bad input."""

    exit_status = Exit.USAGE


class InvalidCall(UsageError):
    """Inputs or attributes that the op does not accept. The message starts with the field."""

    @property
    def may_be_valid(self) -> bool:
        """Whether the op's format may allow the call, and only its reference doesn't."""
        field = str(self).partition(":")[0].split(".")
        return (field[0] == "attrs" and len(field) == 2) or field[2:] == ["dtype"]


class UncoveredCall(InvalidCall):
    """A call with an input of a rank, or an empty one, that the reference doesn't take."""

    may_be_valid = True


class NewerFormat(UsageError):
    """A file that a later release wrote."""


class Unavailable(KernelproofError):
    """A backend cannot start on this machine."""

    exit_status = Exit.UNAVAILABLE


class HarnessError(KernelproofError):
    """A fault of kernelproof itself, never to be blamed on a backend."""


class Unsupported(Exception):
    """A backend declines a case. It counts as uncovered, not failed."""


class InputChanged(Exception):
    """A kernel overwrote the device's copy of an input. The argument is the input's name."""


class Crashed(Exception):
    """The runtime behind an adapter died or corrupted its memory. The adapter has replaced it."""


class MemoryFault(AssertionError):
    """A kernel wrote out of bounds, left an element unwritten, or read what it never wrote."""


class Malformed(Exception):
    """An output holds what its dtype or shape cannot, such as a bool of 254."""

    kind = "value"


class MalformedShape(Malformed):
    kind = "shape"


def silent(error: Exception) -> Exception:
    """Mark an error that only an adapter sees. An app would get wrong values and no exception."""
    error.is_silent = True  # type: ignore[attr-defined]
    return error


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file or a field in front of any UsageError raised within."""
    try:
        yield
    except UsageError as error:
        kind = NewerFormat if isinstance(error, NewerFormat) else UsageError
        raise kind(f"{place}: {error}") from None


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a name that isn't in `known`, with the nearest matches."""
    by_lowercase = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(name.lower(), by_lowercase, n=3, cutoff=0.5)
    if not nearest and len(by_lowercase) <= 12:
        return UsageError(
            f"unknown {what} {name!r}; choose from {', '.join(by_lowercase.values())}"
        )
    nearest = nearest or get_close_matches(name.lower(), by_lowercase, n=3, cutoff=0)
    matches = ", ".join(by_lowercase[match] for match in nearest)
    return UsageError(f"unknown {what} {name!r}; nearest: {matches}")
