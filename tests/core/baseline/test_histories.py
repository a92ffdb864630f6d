"""Whatever a project does with its baseline, worse is never green and no reason is lost."""

import tempfile
from pathlib import Path

from gating import Project
from hypothesis import HealthCheck, Phase, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from kernelproof.core.baseline.baseline import Baseline
from kernelproof.reports.merge import merge

OPS = ("Abs", "Neg")
# From right to worst. Each is wrong in every case in which the one before it is.
LEVELS = (
    "pass",
    "if is_float and y.size % 2: y = y * np.float32(1.0001)",
    "if is_float: y = y * np.float32(1.0001)",
    "if is_float: y = y * np.float32(0.5)",
    "if is_float: y = y * np.float32(777)",
)
OUTAGES = ("raise Unsupported('no GPU today')", "raise RuntimeError('driver not loaded')")
SELECTIONS = st.sampled_from([OPS, OPS[:1], OPS[1:]])


class History(RuleBasedStateMachine):
    """The model is each op's level: as the backend has it, and as the baseline accepted it."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.project = Project(Path(self.folder.name))
        self.is_loose = self.accepted_loose = False
        self.reasons = {}  # by op

    def teardown(self):
        self.folder.cleanup()

    def write(self, outage="pass"):
        faults = (f"if op == {op!r}:\n    {LEVELS[level]}" for op, level in self.levels.items())
        model = f"numeric_model = replace(LIBRARY, fast_convolution={self.is_loose})"
        self.project.write("\n".join([outage, *faults]), model)

    def is_worse(self, ops):
        return self.is_loose > self.accepted_loose or any(
            self.levels[op] > self.accepted[op] for op in ops
        )

    @initialize(levels=st.tuples(st.integers(0, 2), st.just(1)))
    def start(self, levels):
        self.levels, self.accepted = dict(zip(OPS, levels, strict=True)), {}
        self.write()
        self.update(OPS)

    @rule(op=st.sampled_from(OPS), step=st.sampled_from([1, 1, 2, -4]))
    def change_a_kernel(self, op, step):
        self.levels[op] = min(max(self.levels[op] + step, 0), len(LEVELS) - 1)
        self.write()
        self.run((op,))

    @rule()
    def change_the_numeric_model(self):
        self.is_loose = not self.is_loose
        self.write()

    @rule(ops=SELECTIONS)
    def update(self, ops):
        assert self.project.update(ops=ops).exit_status == 0
        self.accepted |= {op: self.levels[op] for op in ops}
        self.accepted_loose = self.is_loose
        for op in ops:
            if not self.levels[op]:
                self.reasons.pop(op, None)
        self.no_reason_is_lost()
        self.give_reasons()

    def give_reasons(self):
        for op in {entry.op for entry in Baseline.read(self.project.baseline).known}:
            if op not in self.reasons:
                self.reasons[op] = f"why {op} is wrong"
                text, key = self.project.baseline.read_text(), f'\nop = "{op}"\n'
                reasoned = text.replace(key, f'{key}reason = "{self.reasons[op]}"\n', 1)
                self.project.baseline.write_text(reasoned)

    @rule(ops=SELECTIONS)
    def update_with_few_cases(self, ops):
        before = self.project.files()
        self.project.update(ops=ops, examples=20)
        assert self.project.files() == before

    @rule(ops=SELECTIONS, outage=st.sampled_from(OUTAGES))
    def update_in_an_outage(self, ops, outage):
        before = self.project.files()
        self.write(outage)
        assert self.project.update(ops=ops).exit_status != 0
        assert self.project.files() == before
        self.write()

    @rule(ops=SELECTIONS)
    def run(self, ops):
        assert self.project.run(ops=ops).exit_status == self.is_worse(ops)

    @rule()
    def run_in_shards_and_merge(self):
        shards = {shard: self.project.run(ops=OPS, shard=shard) for shard in ("1/2", "2/2")}
        assert merge(shards).exit_status == self.is_worse(OPS)

    @rule()
    def run_without_the_record(self):
        kept = self.project.record.rename(self.project.folder / "kept")
        assert self.project.run(ops=OPS[:1]).exit_status == 1
        kept.rename(self.project.record)

    @invariant()
    def no_reason_is_lost(self):
        known = Baseline.read(self.project.baseline).known
        assert set(self.reasons.items()) <= {(entry.op, entry.reason) for entry in known}


TestHistories = History.TestCase
TestHistories.settings = settings(
    max_examples=12,
    stateful_step_count=12,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
