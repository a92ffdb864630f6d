"""A project whose backend a test rewrites, and whose suites run in the test's own process."""

import textwrap
from dataclasses import replace
from functools import partial

from kernelproof.core.results import in_order
from kernelproof.core.settings.options import Settings, parse_shard
from kernelproof.harness.checks.guard import guarded
from kernelproof.harness.checks.losses import charged_to_their_ops
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.checks.replay import replay_case
from kernelproof.harness.search.baseline_search import BaselineUpdate
from kernelproof.harness.session import Session, run_of
from kernelproof.suites.saved_cases import saved_cases

_BACKEND = """
import os
from dataclasses import replace
import numpy as np
import kernelproof
from kernelproof import Crashed, Unsupported
from kernelproof.core.numerics import LIBRARY

class Mine(kernelproof.Backend):
    name = "mine"
    default_examples = 40
    def __init__(self, **options): pass
    def ops(self): return {{"Abs", "Neg", "onnx.Neg"}}
{members}
    def run(self, op, inputs, attrs):
        (x,) = inputs.values()
        y = np.array(np.abs(x) if op == "Abs" else -x)
        is_float = x.dtype.kind == "f"
{fault}
        return [y]
"""


class Project:
    def __init__(self, folder, *, in_process=True):
        self.folder, self.baseline = folder, folder / "known.toml"
        self.record = folder / "known.record.json"
        self._in_process, self._versions = in_process, 0
        self.write()

    def write(self, fault="", members=""):
        """Replace the backend. Each version has its own file, so that none is cached."""
        self._versions += 1
        path = self.folder / f"mine_{self._versions}.py"
        parts = {"fault": (fault, " " * 8), "members": (members, " " * 4)}
        path.write_text(_BACKEND.format(**{k: textwrap.indent(*v) for k, v in parts.items()}))
        self.backend = f"{path}:Mine"
        return self

    def settings(self, **more):
        usual = Settings((self.backend,), ("ops",), ("Neg",), baseline=str(self.baseline))
        return replace(usual, **more)

    def run(self, **more):
        return self._run(self.settings(**more))

    def update(self, **more):
        return BaselineUpdate(self.settings(**more)).search(self._run)

    def edit(self, old, new):
        text = self.baseline.read_text()
        assert old in text
        self.baseline.write_text(text.replace(old, new))

    def files(self):
        """The text of all that is committed, by name."""
        paths = [self.baseline, self.record, *self.folder.glob("known.witnesses/*")]
        return {path.name: path.read_text() for path in paths if path.exists()}

    def _run(self, settings):
        index, count = parse_shard(settings.shard or "1/1")
        with Session(settings, in_process=self._in_process, of_suites=True) as session:
            (runner,) = session.runners
            ops = session.ops[index - 1 :: count] if "ops" in settings.suites else []
            cases = saved_cases(session) if settings.cases else ()
            checks = [("ops", op.name, partial(check_op, session, runner, op.name)) for op in ops]
            checks += [
                ("regressions", case.name, partial(replay_case, session, runner, case.value))
                for case in cases
            ]
            rows = in_order(filter(None, (guarded(session, runner, *check) for check in checks)))
            backends = {runner.name: session.info(runner)}
            return run_of(settings, backends, charged_to_their_ops(rows), True)
