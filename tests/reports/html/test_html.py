"""The HTML report, in real Chromium."""

from dataclasses import replace

import pytest
from graph_cases import graph_of
from playwright.sync_api import expect
from runs import HOSTILE, row, run_of, wrong_add

from kernelproof.core.numerics import LIBRARY
from kernelproof.core.results import Finding
from kernelproof.reference.graphs.tolerance import GraphExpectation
from kernelproof.reports.folder import write_report

MODEL = {
    "times_ms": {"load": 120, "first_run": 900.5, "steady": 31},
    "nodes": [
        {"name": "conv", "op": "Conv2D", "worst": 0.2, "ok": True},
        {"name": HOSTILE, "op": "Add", "worst": float("inf"), "ok": False},
        {"name": "relu", "op": "Relu"},
    ],
    "end_to_end": {"worst": 0.4},
}
RUN = run_of(
    row("Abs", traits=("nan", "empty"), elements=9, worst=0.25),
    row("Abs", backend="other", traits=("nan",), declined={"no empty tensors": 3}),
    row("Add", wrong_add((3, 40), traits=("rank>=2",))),
    row("Add", backend="other", notes=(wrong_add(message="integer overflow"),)),
    row("Neg", status="missing"),
    row("Neg", backend="other", status="missing"),
    row("net", suite="models", details=MODEL),
    row(
        HOSTILE,
        wrong_add(message=HOSTILE, node=HOSTILE, reason=HOSTILE, link="javascript:hacked=1"),
        suite="warmup",
        backend=HOSTILE,
        details={HOSTILE: HOSTILE},
    ),
    device=HOSTILE,
)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    write_report(RUN, folder := tmp_path_factory.mktemp("report"))
    return (folder / "index.html").as_uri()


@pytest.fixture
def page(tab, address):
    page, problems = tab
    page.goto(address)
    yield page
    assert not problems


def cell(page, subject, column=0):
    return page.locator(f".matrix tr:has(th:text-is('{subject}')) td").nth(column).locator("a")


def test_search_and_filters(page):
    expect(page.locator("h1")).to_have_text("2 new faults in 2 tests")
    names = page.locator(".matrix").first.locator("tbody tr:visible th")
    for label, shown in (("Failing", "Add"), ("Missing", "Neg"), ("Backends disagree", "Add")):
        page.locator(".controls").get_by_text(label).click()
        expect(names).to_have_text([shown])
    page.locator(".controls").get_by_text("All", exact=True).click()
    page.keyboard.type("/ab")
    expect(names).to_have_text(["Abs"])


def test_a_cell_opens_by_keyboard(page, address):
    cell(page, "Abs").focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    panel = page.get_by_role("dialog")
    expect(panel.locator("figcaption")).to_contain_text("1 of 120 elements wrong")
    expect(panel.locator("mark")).to_have_text(["2.0", "7.0"])
    expect(panel.locator("code")).to_contain_text("kernelproof replay")
    page.keyboard.press("Escape")
    expect(cell(page, "Add")).to_be_focused()
    expect(page).to_have_url(address)


def test_partial_support_notes_and_error(page, address):
    expect(cell(page, "Abs", 1)).to_have_text("pass*")
    panel = page.get_by_role("dialog")
    for subject, column, text in (
        ("Abs", 0, "25% of its bound"),
        ("Abs", 1, "Declined 3 cases: no empty tensors"),
        ("Add", 1, "integer overflow"),
    ):
        cell(page, subject, column).click()
        expect(panel).to_contain_text(text)
        page.keyboard.press("Escape")
        expect(page).to_have_url(address)  # going back takes a moment, and aborts any other load


def test_a_model_shows_its_times_and_errors(page):
    cell(page, "net").click()
    expect(page.locator(".times")).to_contain_text("901 ms")
    expect(page.locator("dialog rect.node")).to_have_count(2)
    expect(page.locator("dialog rect.bad")).to_have_count(1)


@pytest.mark.parametrize(("limit", "tone"), [(None, ""), (0.5, "pass")])
def test_a_comparison_plots_its_drift_and_is_green_only_within_a_limit(page, tmp_path, limit, tone):
    drift = [
        {"node": node, "op": "Add", "error": error, "added": error}
        for node, error in (("first", 0), (HOSTILE, 0.01), ("last", 0.2))
    ]
    outputs = [{"name": "y", "error": 0.2, "top1": 0.5}]
    details = {"outputs": outputs, "drift": drift, "enters": HOSTILE, "max_error": limit}
    compared = row("b against a", suite="compare", status=tone or "measured", details=details)
    write_report(run_of(compared), tmp_path)
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("h1")).to_have_class(tone)
    expect(page.locator("figure circle")).to_have_count(3)
    expect(page.locator("circle.bad")).to_contain_text(HOSTILE)
    expect(page.get_by_text("50%")).to_be_visible()


def test_hostile_text_stays_text(page):
    page.locator(".matrix").last.locator("a").click()
    expect(page.locator("dialog .message")).to_contain_text("</script><img src=x")
    assert page.locator("img, a[href^=javascript]").count() == 0
    assert page.evaluate("window.hacked") is None


def test_on_a_phone_in_the_dark(page):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    sign = "link => getComputedStyle(link, '::before').content"
    assert len({cell(page, op).evaluate(sign) for op in ("Abs", "Add", "Neg")}) == 3
    cell(page, "Add").click()
    assert page.get_by_role("dialog").evaluate("panel => panel.scrollWidth") <= 360


def test_a_full_sized_report_is_under_5_mb(page, tmp_path):
    finding = wrong_add((2, 4), message="m" * 100, traits=("input=float32", "rank>=2", "nan"))
    traits = tuple(f"trait-{index}" for index in range(25))

    def distinct(index):
        case = finding.witness.case
        case = case.with_inputs({"a": case.inputs["a"] + index})
        return replace(finding, witness=replace(finding.witness, case=case))

    rows = [
        row(
            f"Op{index // 5}",
            *[distinct(index)] * (index % 3 == 0),
            backend=f"tfjs-wasm:copy={index % 5}",
            notes=(distinct(-1 - index),),
            traits=traits,
        )
        for index in range(1500)
    ]
    write_report(run_of(*rows), tmp_path)
    assert len(list(tmp_path.rglob("*.js"))) == 500
    sizes = {path: path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()}
    assert sizes.pop(tmp_path / "kernelproof-files.json") < 130 * len(sizes)
    assert sum(sizes.values()) < 5e6
    page.goto(f"{(tmp_path / 'index.html').as_uri()}#/ops/tfjs-wasm:copy=4/Op299")
    expect(page.get_by_role("dialog")).to_contain_text("trait-24")


def test_a_graph_shows_its_nodes_its_model_and_the_passes_that_never_fired(page, tmp_path):
    graph = graph_of(lambda g, x: g("Relu", x + 1), [1])
    witness = GraphExpectation(graph, LIBRARY).witness(None)
    finding = Finding("error", graph.case.op, "it throws", witness=witness, optimizers=("Fuse",))
    details = {"fired": ["Fold"], "wrong_alone": {"onnx.Pad": 2}}
    run = run_of(row(graph.case.op, finding, suite="graphs", details=details))
    info = replace(run.backends["mine"], passes=("Fold", "Fuse", HOSTILE))
    write_report(replace(run, backends={"mine": info}), tmp_path)
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator(".passes h2")).to_contain_text("2 of 3 fired")
    expect(page.locator(".passes .gap")).to_contain_text("<img src=x")
    cell(page, graph.case.op).click()
    expect(page.locator("dialog pre.graph")).to_contain_text("= Relu(")
    expect(page.locator("dialog")).to_contain_text("onnx.Pad: 2 graphs")
    assert (tmp_path / page.get_by_text("Model file").get_attribute("href")).is_file()
