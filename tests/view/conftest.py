import itertools
import shutil

import pytest

import tfckpt
from support import missing, published_models

#: The first has no windows or tabs to set up, which halves the cost of a visit.
BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser"]
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        missing("chromium is not on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("playwright is not installed")
    # Playwright runs an event loop in this thread, which would disturb other folders' tests if it stayed.
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """`visit(source)` opens its page. The test fails if the page logs anything or asks for anything."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True)
    context.set_default_timeout(20_000)
    complaints, numbers = [], itertools.count()

    def opened(source, window=None, **options):
        path = tmp_path / f"page-{next(numbers)}.html"
        tfckpt.view(source, path, **options)
        page = context.new_page()
        if window:
            page.set_viewport_size({"width": window[0], "height": window[1]})
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        page.path = path
        return page

    yield opened
    context.close()
    assert not complaints


@pytest.fixture
def saved(tmp_path):
    return lambda tensors: tfckpt.save(tensors, tmp_path / "model")


@pytest.fixture
def published(models):
    """`published("srcnn")` is that model's path."""
    return lambda name: next(case.values[0]["path"] for case in published_models() if case.id == name)
