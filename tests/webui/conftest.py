import shutil

import pytest
from labelme_samples import write_labelled_photos
from playwright.sync_api import expect, sync_playwright

import datatools

CHROMIUM_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)
TIMEOUT_MS = 60_000  # the machine may be under load


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A script error or a request to another host, in any tab, fails the test."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or errors.append(r))
        yield context.new_page()
    assert not errors


@pytest.fixture
def source(tmp_path):
    return write_labelled_photos(tmp_path / "labelme", 6)


@pytest.fixture
def dataset_root(source, tmp_path):
    """p000 and p003 have a triangle; the others have BOLT and NUT. p000 has the id 1."""
    datatools.convert(source, tmp_path / "out")
    return tmp_path / "out"
