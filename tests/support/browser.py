"""Opens pages in headless Chromium, and records what they log and ask for."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@dataclass
class Visit:
    page: Page
    complaints: list = field(default_factory=list)
    requests: list = field(default_factory=list)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, file, width=1280, touch=False):
    """Yield a visit once every chart is drawn. The page is offline, so no request leaves."""
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, has_touch=touch)
    page.set_default_timeout(20_000)
    visit = Visit(page)

    def logged(message):
        if message.type in ("error", "warning"):
            visit.complaints.append(message.text)

    def requested(request):
        if request.url != file.as_uri():
            visit.requests.append(request.url)

    page.on("console", logged)
    page.on("pageerror", lambda error: visit.complaints.append(str(error)))
    page.on("request", requested)
    try:
        page.goto(file.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=90_000)
        yield visit
    finally:
        page.close()
