"""What a maintainer does with a large HTML report: search it, share it, and read it on a phone."""

import pytest
from playwright.sync_api import expect
from runs import row, run_of, wrong_add

from kernelproof.core.results import Finding

PHONE = {"width": 360, "height": 740}
OPS = ["AddN", "BatchAdd", "Cast", *(f"Op{n}" for n in range(60))]
RUN = run_of(
    *(row(op, wrong_add(op=op, traits=("tiny",))) for op in OPS),
    row("Add", wrong_add(traits=("tiny",)), Finding("leak", "Add", "it leaks")),
    row("Add", backend="other"),
    row("Cast", wrong_add(op="Cast", traits=("empty",)), backend="other"),
    row("Tan", status="missing", backend="other"),
)
# The words that lie on more than one line.
BROKEN_WORDS = """root => {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), broken = [];
  while (walker.nextNode()) {
    for (const {0: word, index} of walker.currentNode.data.matchAll(/[A-Za-z]{2,20}/g)) {
      const range = new Range();
      range.setStart(walker.currentNode, index);
      range.setEnd(walker.currentNode, index + word.length);
      const isCode = walker.currentNode.parentElement.closest('code, pre');
      if (range.getClientRects().length > 1 && !isCode) broken.push(word);
    }
  }
  return broken;
}"""


def faults(page):
    return page.locator(".faults li:visible .who")


def rows(page):
    return page.locator(".matrix tbody tr:visible th")


def test_a_reload_or_a_shared_link_gives_the_same_view(show):
    page = show(RUN)
    page.fill("#search", "a")
    page.select_option("#backend", "other")
    page.get_by_text("Missing", exact=True).click()
    rows(page).first.locator("..").locator("a").click()
    link = "#" + page.url.partition("#")[2]
    for arrive in (page.reload, lambda: show(RUN, address=link)):
        arrive()
        expect(page.locator("#detail-title")).to_contain_text("Tan on other")
        expect(page.locator("#search")).to_have_value("a")
        expect(faults(page)).to_have_text(["Cast other"])
        expect(rows(page)).to_have_text(["Tan"])
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: url.endswith("#?q=a&backend=other&show=missing"))
    expect(rows(page)).to_have_text(["Tan"])


@pytest.mark.parametrize("gone", ["value", "leak"])
def test_a_link_to_a_fault_that_is_gone_says_so(show, gone):
    found = {"value": wrong_add(traits=("nan",)), "leak": Finding("leak", "Add", "it leaks")}
    page = show(run_of(row("Add", found[gone])))
    link = page.locator("#new li a").get_attribute("href")
    other = wrong_add((2,)) if gone == "value" else Finding("error", "Add", "it throws")
    show(run_of(row("Add", other)), address=link)
    expect(page.get_by_role("dialog")).to_contain_text("a fault that is not in this report")
    expect(page.locator("dialog .finding")).to_have_count(0)
    page.get_by_text("See its 1 other fault").click()
    expect(page.locator("dialog .finding")).to_have_count(1)
    show(run_of(row("Neg")), address=link)
    expect(page.get_by_role("dialog")).to_contain_text("The link is to Add on mine")


def test_every_word_must_match_and_an_ops_own_name_comes_first(show):
    page = show(run_of(*RUN.results, row("AAdd")))
    page.fill("#search", "cast other")
    expect(faults(page)).to_have_text(["Cast other"])
    expect(rows(page)).to_have_text(["Cast"])
    page.fill("#search", "add")
    expect(faults(page).first).to_have_text("Add mine")
    expect(rows(page)).to_have_text(["Add", "AAdd", "AddN", "BatchAdd"])
    page.fill("#search", "add cast")
    expect(page.get_by_text("No fault matches")).to_be_visible()


def test_the_heading_follows_the_backend_and_the_filters_stay_in_reach(show):
    page = show(RUN)
    page.select_option("#backend", "other")
    expect(page.locator("h1")).to_have_text("1 new fault in 1 test")
    expect(page.locator("header")).to_contain_text("3 tests: 1 pass, 1 fail, 1 missing")
    expect(page.locator("#new h2")).to_have_text("New 1 fault: 1 medium")
    page.select_option("#backend", "mine")
    expect(page.get_by_text("Failing")).to_be_in_viewport()
    page.get_by_text("Failing").click()
    expect(rows(page).first).to_be_in_viewport()
    rows(page).last.scroll_into_view_if_needed()
    expect(page.get_by_text("Failing")).to_be_in_viewport()


@pytest.mark.parametrize("backends", [2, 14])
def test_the_matrix_keeps_its_header_on_a_phone(show, backends):
    page = show(run_of(*(row(op, backend=f"b{n}") for op in OPS for n in range(backends))), PHONE)
    rows(page).last.scroll_into_view_if_needed()
    on_top = """cell => {
      const {x, y, width, height} = cell.getBoundingClientRect();
      return cell.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    expect(rows(page).first).not_to_be_in_viewport()
    assert page.locator("thead th").nth(1).evaluate(on_top)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def checked_model():
    node = "detector/postprocessor/batch_suppression/map/while/sort_by_field/Cast"
    nodes = [
        {"name": node, "op": "Cast", "ok": False},
        {"name": "pool", "op": "MaxPool", "ok": False},
        {"name": "conv", "op": "DepthwiseConv2dNative", "ok": True, "worst": 0.25},
    ]
    found = wrong_add(op="Cast", node=node), Finding("shape", "MaxPool", "wrong shape", "pool")
    return row("net", *found, suite="models", details={"nodes": nodes})


@pytest.mark.parametrize("width", [320, 760, 1280])
def test_narrow_columns_keep_their_words_whole(show, width):
    page = show(run_of(*RUN.results, checked_model()), {"width": width, "height": 740})
    assert page.locator("main").evaluate(BROKEN_WORDS) == []
    page.locator("#new li a").first.click()
    for words in page.locator("dialog :is(.head, .nodes td + td)").all():
        assert words.evaluate(BROKEN_WORDS) == []
    cramped = page.locator("dialog .message").first
    cramped.evaluate("line => line.style.width = '1em'")
    assert cramped.evaluate(BROKEN_WORDS)


def test_a_node_with_no_figure_says_why(show):
    page = show(run_of(checked_model()), address="#/models/mine/net")
    figures = page.locator("dialog .nodes td:nth-child(3)")
    expect(figures).to_have_text(["past it", "wrong shape", "0.25×"])


@pytest.mark.parametrize("size", [PHONE, None])
def test_the_plot_of_compare_names_its_nodes(show, size):
    drift = [{"node": f"layer{n}", "op": "Add", "error": n / 999, "added": 0} for n in range(200)]
    details = {"outputs": [{"name": "y", "error": 0.2}], "drift": drift, "enters": "layer77"}
    page = show(run_of(row("b against a", suite="compare", details=details)), size)
    names = page.locator("svg .node-name").all_text_contents()
    assert {"layer0", "layer77", "layer199"} <= set(names) and len(names) < 40


def test_each_count_has_its_unit(show):
    page = show(RUN)
    expect(page.locator("h1")).to_have_text("66 new faults in 65 tests")
    expect(page.locator("#new h2")).to_contain_text("66 faults")
    expect(page.locator(".card .tally").first).to_have_text("64 tests: 64 fail")
