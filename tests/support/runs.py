"""Runs built by hand, for the tests of reports, diff and merge."""

import numpy as np

from kernelproof.cli.main import main
from kernelproof.core.case import Case
from kernelproof.core.results import BackendInfo, Finding, Result, Run, Status, in_order, status_of
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op
from kernelproof.reports.ledger import Ledger, Writer

HOSTILE = '</script><img src=x onerror="window.hacked=1">|`@all`\x1b[31m\x00]]>\ud800\n# é'


def witness_of(case, got=None, before=()):
    op = get_op(case.op)
    return Expectation.of(op, op.complete(case)).witness(got, before)


def wrong_add(shape=(1,), **fields):
    """A finding in which the last element is wrong."""
    ones = np.ones(shape, "float32")
    got = 2 * ones
    got.flat[-1] = 7
    witness = witness_of(Case("Add", {"a": ones, "b": ones}), [got])
    return Finding(
        **{"kind": "value", "op": "Add", "message": "wrong value"} | fields, witness=witness
    )


def row(subject, *findings, backend="mine", suite="ops", status=None, **fields):
    status = Status(status) if status else status_of(findings)
    return Result(suite, backend, subject, status, 10, findings, **fields)


def run_of(*rows, device="a device", version="1.0", **fields):
    backends = {r.backend: BackendInfo(True, device, {"runtime": version}) for r in rows}
    return Run(backends=backends, results=in_order(rows), **fields)


def command(capsys, *arguments):
    """In this process, which spares a start-up. Returns the status, stdout and stderr."""
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def write_page_files(out, files):
    Ledger(out, Writer.PAGE).replace_all(files)
