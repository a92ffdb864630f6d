"""What a reader of the HTML report meets first, and how they get about in it."""

import re
import shlex
import shutil
from dataclasses import replace

from playwright.sync_api import expect
from runs import row, run_of, wrong_add

from kernelproof.core.results import BackendInfo, Finding

LONG = "com.microsoft.SkipSimplifiedLayerNormalization"
PHONE = {"width": 360, "height": 740}
TWINS = [wrong_add((size,), traits=(trait,)) for size, trait in ((1, "zero"), (2, "fraction"))]
ROWS = (
    row("Abs", wrong_add(op="Abs", traits=("large-int",))),
    row("Add", *TWINS),
    row("Neg", wrong_add(op="Neg", known=True), wrong_add(op="Neg", known=True, kind="shape")),
    row("Tan", status="missing"),
    row("Tan", status="uncovered", backend="other"),
    row("Sin", Finding("error", "Sin", "it throws"), backend="other"),
    row("Sin", suite="warmup"),
    row(LONG, backend="other"),
)


def test_the_worst_leads_and_each_row_opens_its_own_values(show):
    page = show(run_of(*ROWS), PHONE)
    items = page.locator("#new li")
    expect(items.locator(".severity")).to_have_text(["high", "high", "medium", "medium"])
    expect(items.first).to_be_in_viewport()
    for trait, shape in (("zero", "[1]"), ("fraction", "[2]")):
        items.filter(has_text=f"when {trait}").click()
        first = page.locator("dialog .finding").first
        expect(first.locator(".chip")).to_have_text(trait)
        expect(first.locator("small").first).to_have_text(f"float32 {shape}")
        page.keyboard.press("Escape")
        expect(page).to_have_url(re.compile(r"html$"))


def test_a_link_outlasts_a_rerun_and_back_closes_the_panel(show):
    page = show(run_of(*ROWS))
    page.locator("#new li", has_text="when fraction").click()
    address = "#" + page.url.partition("#")[2]
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert page.url.endswith("index.html")
    page = show(run_of(row("Acos"), *ROWS[2:], row("Add", *TWINS[::-1])), address=address)
    expect(page.locator("#detail-title")).to_contain_text("Add on mine")
    expect(page.locator("dialog .finding .chip").first).to_have_text("fraction")


def test_a_replay_command_follows_a_report_that_moves(show, tmp_path):
    page = show(run_of(*ROWS))
    moved = shutil.move(tmp_path / "out", tmp_path / "it's moved")
    page.goto((moved / "index.html").as_uri() + "#/ops/mine/Add")
    words = shlex.split(page.locator("dialog code").first.inner_text())
    assert words[2].startswith(str(moved)) and words[3:] == ["--backend", "mine"]
    assert (tmp_path / words[2]).is_file()


def test_the_counts_agree_everywhere(show, tmp_path):
    page, counts = show(run_of(*ROWS)), "8 tests: 2 pass, 3 fail, 1 known, 1 missing, 1 uncovered"
    expect(page.locator("header")).to_contain_text(counts)
    assert counts in (tmp_path / "out/summary.md").read_text()
    expect(page.locator(".card .state.known")).to_have_text("1 known")
    expect(page.locator("#known h2")).to_contain_text("Known 2 faults")
    page.locator(".controls").get_by_text("Missing").click()
    expect(page.locator(".matrix tbody tr:visible")).to_have_count(1)


def test_search_and_the_backend_narrow_the_failures_too(show):
    many = (row(f"Op{n}", wrong_add(op=f"Op{n}")) for n in range(20))
    page = show(run_of(*ROWS, *many))
    page.fill("#search", "abs")
    expect(page.locator(".faults li:visible b")).to_have_text(["Abs"])
    page.fill("#search", "")
    page.select_option("#backend", "other")
    expect(page.locator(".faults li:visible b")).to_have_text(["Sin"])
    expect(page.locator(".matrix thead th + th:visible")).to_have_text(["other"] * 2)


def test_its_words_and_names_are_whole(show):
    run = run_of(*ROWS[:1], *ROWS[-2:])
    details = {"max_texture_size": None, "switches": ["--a", "--b"]}
    backends = {name: replace(info, details=details) for name, info in run.backends.items()}
    page = show(replace(run, backends=backends), PHONE)
    text = page.text_content("main")
    assert "1 op, " in text and "--a --b" in text and not re.search(r"1 ops|None", text)
    expect(page.locator(".matrix", has_text="Warm-up").locator("th").first).to_have_text("Op")
    lines = """cell => [...cell.childNodes].filter(node => node.data).map(node => {
      const range = new Range();
      range.selectNode(node);
      return range.getClientRects().length;
    })"""
    assert set(page.locator("tbody th", has_text="SkipSimplified").evaluate(lines)) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_report_of_check_opens_on_its_answer(show):
    def rows(backend, milliseconds, *findings):
        times = {"load": 5, "first_run": milliseconds, "steady": 2}
        details = {"times_ms": times, "inputs": {"x": [1, 3]}, "needs": {"limits": {"side": 8}}}
        return row("net", *findings, suite="models", backend=backend, details=details)

    run = run_of(rows("gpu", 900, wrong_add(node="head/add")), rows("cpu", 30))
    absent = {"npu": BackendInfo(False, reason="no driver")}
    page = show(replace(run, backends=run.backends | absent), PHONE)
    expect(page.locator("h1")).to_have_text("Use cpu. Avoid gpu.")
    expect(page.locator(".advice")).to_contain_text("npu: no driver")
    expect(page.locator(".side-by-side td:nth-of-type(2)")).to_have_text(["30 ms", "900 ms"])
    expect(page.locator(".side-by-side")).to_be_in_viewport()
    page.get_by_text("Add at the node head/add").click()
    panel = page.get_by_role("dialog").inner_text()
    assert "1 × 3" in panel and not re.search(r'[{}"]', panel)
