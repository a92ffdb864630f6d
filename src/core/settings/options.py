"""The settings of a run. One table gives the command line's flags and pytest's `--kp-` options."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum, auto
from typing import Any, Self

from .backend_argument import without_secrets


class Suite(StrEnum):
    CONTRACT = auto()
    OPS = auto()
    GRAPHS = auto()
    MODELS = auto()
    WARMUP = auto()
    REGRESSIONS = auto()
    COMPARE = auto()  # the rows of `kernelproof compare`, which `run` doesn't make


SUITES = tuple(suite.value for suite in Suite if suite is not Suite.COMPARE)
GENERATED = (Suite.OPS, Suite.GRAPHS)  # their rows draw many cases, and shrink what fails


@dataclass(frozen=True)
class Settings:
    backends: tuple[str, ...] = ()  # none: all that are available
    suites: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    examples: int | None = None  # None: each backend's own default
    depth: int = 1  # multiplies that default, to search deeper
    seed: int = 0
    timeout: float = 30.0
    memory_cap: int = 4096
    out: str = "kernelproof-report"
    baseline: str | None = None
    tfjs: str | None = None
    tfjs_load: str | None = None
    profile: str | None = None
    models: tuple[str, ...] = ()  # the user's own, for the models and warmup suites
    cases: tuple[str, ...] = ()  # the user's own folders, for the regressions suite
    warmup_budget: float | None = None
    shard: str | None = None  # I/N
    require: tuple[str, ...] = ()  # default backends whose absence is a failure
    explore: bool = False  # search near known failures too, for other forms of them
    dtypes: tuple[str, ...] = ()  # of the lead input, in generated cases; none: all
    minutes: float | None = None  # for which the generated suites keep drawing new cases
    ortweb: str | None = None
    deadline: float | None = None  # as `time.time` counts; no test starts after it
    # The settings that pyproject.toml gave, and no flag.
    from_project: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_options(cls, options: Mapping[str, Any], prefix: str = "") -> Self:
        """Build settings from parsed options, where None means the default."""
        given = {f.name: options.get(prefix + f.name) for f in fields(cls)}
        return cls.of(**given)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Build settings from a caller's arguments, which may be paths, lists or None."""
        for name, value in given.items():
            if isinstance(value, list | os.PathLike):
                given[name] = tuple(value) if isinstance(value, list) else os.fspath(value)
        return cls(**{name: value for name, value in given.items() if value is not None})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def recorded(self) -> dict[str, Any]:
        """Return what results.json keeps: all that decides what ran, and what a replay needs."""
        optional = ["backends", "dtypes", "minutes", "models", "cases", "shard", "profile"]
        optional += ["tfjs", "tfjs_load", "ortweb"]
        always = {"examples": self.examples, "suites": self.suites, "ops": self.ops}
        shown = replace(self, backends=tuple(map(without_secrets, self.backends)))
        return always | {name: value for name in optional if (value := getattr(shown, name))}


def positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if 0 < (number := convert(text)) < math.inf:
                return number
        except ValueError:
            pass
        kind = "whole number" if convert is int else "number"
        raise argparse.ArgumentTypeError(f"must be a {kind} above zero, not {text!r}")

    return parse


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, as in 2/4, not {text!r}")
    return int(found[1]), int(found[2])


def _shard(text: str) -> str:
    return "{}/{}".format(*parse_shard(text))


@dataclass(frozen=True)
class Option:
    flag: str
    setting: str
    metavar: str
    help: str
    convert: Callable[[str], Any] = str

    def declare(self, add: Callable[..., Any], prefix: str = "") -> None:
        """Declare the option through argparse's `add_argument` or pytest's `addoption`."""
        default = getattr(Settings, self.setting)
        add(
            f"--{prefix}{self.flag}",
            dest=prefix.replace("-", "_") + self.setting,
            action="append" if default == () else "store",
            type=self.convert,
            metavar=self.metavar,
            help=f"{self.help} (default: {default})" if default not in ((), None) else self.help,
        )


# For every command that drives backends.
BACKEND_OPTIONS = (
    Option("backend", "backends", "B", "a name or FILE.py:Class; repeatable (default: all here)"),
    Option("out", "out", "DIR", "the report folder"),
    Option("timeout", "timeout", "SECONDS", "the deadline for one case", positive(float)),
    Option("memory-cap", "memory_cap", "MB", "a worker's resident memory", positive(int)),
    Option("baseline", "baseline", "PATH", "a folder or file of known failures, which are excused"),
    Option("profile", "profile", "P", "a device profile for the backends that emulate one"),
    Option("tfjs", "tfjs", "DIR", "a folder whose node_modules holds the TensorFlow.js to test"),
    Option("tfjs-load", "tfjs_load", "PKG,PKG", "the TensorFlow.js packages to load, in order"),
    Option("ortweb", "ortweb", "DIR", "a folder whose node_modules holds onnxruntime-web"),
)
# For `run`, and for pytest.
SUITE_OPTIONS = (
    Option("suite", "suites", "S", f"one of {', '.join(SUITES)}; repeatable (default: all)"),
    Option("op", "ops", "GLOB", "the ops or idioms to test; repeatable (default: all)"),
    Option(
        "examples",
        "examples",
        "N",
        "cases per op or idiom (default: 400 and about 200; fewer on slow backends)",
        positive(int),
    ),
    Option("dtype", "dtypes", "D", "generate cases in this dtype only; repeatable (default: all)"),
    Option("minutes", "minutes", "M", "keep drawing new cases for this long", positive(float)),
    Option("seed", "seed", "N", "the seed of the generated cases", int),
    Option("shard", "shard", "I/N", "run this share of the subjects; see `merge`", _shard),
    Option("cases", "cases", "DIR", "case files of your own to replay; repeatable"),
    Option("model", "models", "PATH", "a model of your own to judge and warm up; repeatable"),
    Option("warmup-budget", "warmup_budget", "MS", "the longest warm-up allowed", positive(float)),
    Option("require", "require", "B", "a default backend whose absence is a failure; repeatable"),
)
