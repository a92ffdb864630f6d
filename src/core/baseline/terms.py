"""The terms on which a backend was recorded. A later run on weaker ones proves less."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Self

from ..results import BackendInfo
from ..text import first_few
from .looseness import Stored, loosened, read_model
from .privacy import portable


class Place(NamedTuple):
    """The backend, class of device and profile for which terms and a record hold."""

    backend: str
    software: bool
    profile: str

    @classmethod
    def of(cls, backend: str, info: BackendInfo) -> "Place":
        profile = info.details.get("profile")
        name = profile.get("name", "") if isinstance(profile, Mapping) else ""
        return cls(portable(backend), info.software, portable(str(name)))


@dataclass(frozen=True)
class Terms:
    backend: str
    software: bool = False
    profile: str = ""
    examples: int = 0  # the most cases for each op that an update has run
    suites: frozenset[str] = frozenset()
    extra_dtypes: frozenset[str] = frozenset()
    numerics: Annotated[Stored, read_model] = field(default_factory=dict)  # empty: not stated

    @classmethod
    def declared(cls, backend: str, info: BackendInfo) -> Self:
        """Return the terms that a backend sets for itself."""
        own = (frozenset(info.extra_dtypes), info.numerics)
        return cls(*Place.of(backend, info), info.default_examples, frozenset(), *own)

    @property
    def place(self) -> Place:
        return Place(self.backend, self.software, self.profile)

    def given_up_in(self, new: "Terms") -> Iterator[str]:
        """Yield what the backend claimed under these terms, and doesn't under `new`."""
        if not self.numerics or not new.numerics:
            return
        if dropped := self.extra_dtypes - new.extra_dtypes:
            yield f"no longer claims {', '.join(sorted(dropped))}"
        if looser := list(loosened(self.numerics, new.numerics)):
            yield f"has a looser numeric model, in {first_few(looser, 3)}"

    def to_table(self) -> dict[str, Any]:
        sets = {"suites": sorted(self.suites), "extra_dtypes": sorted(self.extra_dtypes)}
        return {key: value for key, value in (vars(self) | sets).items() if value}
