"""A run as JUnit XML: a test suite for each backend and suite, a test case for each subject."""

from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ...core.errors import Exit
from ...core.results import Result, Run, Status
from ...core.text import one_line
from ..summary import NOT_RUN, as_caveat, not_run, why_no_verdict
from .findings import as_known, describe_finding, next_steps


def render_junit(run: Run, out: Path) -> str:
    root = Element("testsuites", name="kernelproof")
    ran = sorted((r for r in run.results if r.status not in NOT_RUN), key=lambda r: r.backend)
    for (backend, name), results in groupby(ran, lambda result: (result.backend, result.suite)):
        suite = SubElement(root, "testsuite", name=one_line(f"{backend}.{name}"))
        properties = SubElement(suite, "properties")
        info = run.backends.get(backend)
        facts = {"seed": run.seed, **({"device": info.device, **info.versions} if info else {})}
        for key, value in facts.items():
            SubElement(properties, "property", name=one_line(key), value=one_line(value))
        for result in results:
            _add_outcome(_case(suite, result.subject), run, result, out)
    asked_for = {result.backend for result in run.results if result.status in NOT_RUN}
    for backend, why in not_run(run).items():
        _add_notice(root, backend, "error" if backend in asked_for else "skipped", why)
    if not run.complete:
        _add_notice(root, "kernelproof", "error", "the run did not finish")
    elif run.exit_status is Exit.UNAVAILABLE and not asked_for:
        _add_notice(root, "kernelproof", "error", why_no_verdict(run))
    for element in (root, *root):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        for attribute, tag in tags.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root, "")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=one_line(name))


def _add_notice(root: Element, name: str, tag: str, message: str) -> None:
    suite = SubElement(root, "testsuite", name=one_line(name))
    SubElement(_case(suite, "run"), tag, message=one_line(message, 1000))


def _add_outcome(case: Element, run: Run, result: Result, out: Path) -> None:
    if result.status is Status.FAIL:
        new = [finding for finding in result.faults if not finding.known]
        kind, message = (new[0].kind, new[0].message) if new else ("fail", result.message)
        failure = SubElement(case, "failure", type=one_line(kind), message=one_line(message))
        failure.text = "\n".join(
            describe_finding(result, finding, next_steps(run, result, finding, out))
            for finding in new
        )
    elif result.status is Status.HARNESS_ERROR:
        SubElement(case, "error", type=str(result.status), message=one_line(result.message))
    elif result.breach:
        SubElement(case, "failure", type="baseline", message=one_line(as_caveat(result), 1000))
    elif result.status is not Status.PASS:
        why = "; ".join(map(as_known, result.findings)) or result.message
        SubElement(case, "skipped", message=one_line(f"{result.status}: {why}".rstrip(": ")))
