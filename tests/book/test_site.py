"""Build the book, then read it from disk in a browser that has no network."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PAGES = re.findall(r"(?:file|root): (\S+)", (ROOT / "_toc.yml").read_text("utf-8"))
PHONE, DESKTOP = {"width": 375, "height": 700}, {"width": 1300, "height": 900}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    command = [sys.executable, ROOT / "make.py", "book", "--path-output", out]
    build = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    assert build.returncode == 0, build.stderr
    return out / "_build" / "html"


@pytest.fixture(scope="module")
def browser():
    """A phone-sized browser, offline."""
    with sync_playwright() as playwright:
        names = ["chromium", "chromium-browser", "google-chrome"]
        found = filter(None, map(shutil.which, [*names, playwright.chromium.executable_path]))
        if not (executable := next(found, None)):
            stop = pytest.fail if os.getenv("CI") else pytest.skip
            stop("No browser. Install Chromium, or run: playwright install chromium")
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium.new_context(offline=True, viewport=PHONE)


@pytest.fixture
def tab(browser):
    """A tab that notes script errors and failed requests."""
    with browser.new_page() as tab:
        tab.problems = []
        tab.on("pageerror", lambda error: tab.problems.append(error.message))
        tab.on("requestfailed", lambda request: tab.problems.append(request.url))
        yield tab


def stored_outputs(page):
    if not page.startswith("notebooks/"):
        return ""
    cells = nbformat.read(ROOT / f"{page}.ipynb", as_version=4).cells
    shown = [
        c for c in cells if not {"remove-cell", "remove-output"} & {*c.metadata.get("tags", [])}
    ]
    return str([output.get("data") for cell in shown for output in cell.get("outputs", [])])


@pytest.mark.parametrize("page", PAGES)
def test_a_page_reads_offline_on_a_phone(site, tab, page):
    tab.goto((site / f"{page}.html").as_uri())
    tab.evaluate("window.MathJax?.startup?.promise")
    article = tab.locator("article.bd-article")

    expect(article.locator(".math:not(:has(mjx-container))")).to_have_count(0)
    assert article.locator("mjx-merror").all_text_contents() == []
    assert not re.findall(r".*(?:\$\$|\\frac|\\hat|\{cite|^:::).*", prose(article), re.MULTILINE)

    outputs = stored_outputs(page)
    assert article.locator(".ope-table table").count() == outputs.count('class="ope-table')
    assert article.locator("img.plot").count() == outputs.count("'image/png'")
    images = article.locator("img").evaluate_all("all => all.map(i => [i.alt, i.naturalWidth])")
    for alt, width in images:
        assert len(alt.split()) >= 4, f"alt text should describe the figure: {alt!r}"
        assert width > 0, f"did not load: {alt}"

    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert article.evaluate("a => a.scrollWidth - a.clientWidth") <= 1
    assert tab.problems == []

    tab.set_viewport_size(DESKTOP)  # where not even a table may need scrolling
    wide = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"
    assert article.locator(".ope-table:visible, div.math, div.math > *").evaluate_all(wide) == []


def prose(article):
    """The text outside code and typeset formulas."""
    soup = BeautifulSoup(article.inner_html(), "html.parser")
    for element in soup.select("pre, code, script, mjx-container"):
        element.extract()
    return soup.get_text()


def test_formulas_are_typeset(site, tab):
    tab.goto((site / "notebooks/estimators.html").as_uri())
    expect(tab.locator("article div.math mjx-container").first).to_be_visible()


@pytest.mark.parametrize("label", ["Cap M", "Error rate δ", "Loss budget"])
def test_a_slider_redraws_the_figure_from_its_table(site, tab, label):
    tab.goto((site / "notebooks/audit.html").as_uri())
    figure = tab.locator(".ope-sliders")
    table = tab.locator(".cell_output:has(.ope-sliders) tbody tr")
    rows = table.evaluate_all("all => all.map(row => [...row.cells].map(c => c.textContent))")
    numbers = {tuple(row[:3]): row[3:] for row in rows}

    slider, drawings = figure.get_by_role("slider", name=label), set()
    for key in ("Home", "ArrowRight", "End", "ArrowLeft"):
        slider.press(key)
        setting = tuple(figure.locator("label b").all_text_contents())
        expect(figure.locator(".bartext")).to_have_text(numbers[setting])
        drawings.add(str([bar.get_attribute("d") for bar in figure.locator(".point path").all()]))
    assert len(drawings) > 1
    assert tab.problems == []


def test_only_the_audit_loads_plotly(site):
    loads = [
        page for page in PAGES if "plotly.min.js" in (site / f"{page}.html").read_text("utf-8")
    ]
    assert loads == ["notebooks/audit"]


def test_a_term_links_to_its_place_in_the_glossary(site):
    page = (site / "notebooks/estimators.html").read_text("utf-8")
    assert 'href="../glossary.html#term-Reward-model"' in page


def test_the_menu_opens_on_a_phone(site, tab):
    tab.goto((site / "index.html").as_uri())
    tab.locator(".primary-toggle:visible").first.click()
    tab.locator('.bd-sidebar-primary a[href="notebooks/dataset.html"]').click(timeout=5000)
    expect(tab).to_have_url(re.compile("notebooks/dataset.html"))


def test_search_finds_a_chapter(site, tab):
    tab.set_viewport_size(DESKTOP)
    tab.goto((site / "index.html").as_uri())
    tab.locator(".search-button__button:visible").first.click()
    tab.keyboard.type("bootstrap")
    tab.keyboard.press("Enter")
    hit = tab.locator('#search-results a[href*="notebooks/estimators.html"]').first
    hit.click()
    expect(tab).to_have_url(re.compile("notebooks/estimators.html"))


def test_no_link_is_broken(site):
    paths = [(site / f"{page}.html").resolve() for page in PAGES]
    soups = {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in paths}
    anchors = {path: {"", *(tag["id"] for tag in s.select("[id]"))} for path, s in soups.items()}
    broken = []
    for path, soup in soups.items():
        for link in soup.select("a[href]"):
            url = urlsplit(link["href"])
            if url.scheme:
                continue
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            lost = target in anchors and unquote(url.fragment) not in anchors[target]
            if lost or not target.exists():
                broken.append(f"{path.name}: {link['href']}")
    assert broken == []
