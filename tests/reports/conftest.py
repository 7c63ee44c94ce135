import pytest

from explorer.reports import Report
from tests.support.browser import chromium, opened


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    def show(found, title="report", **options):
        file = tmp_path / "report.html"
        file.write_text(Report(found).page(title), encoding="utf-8")
        return opened(browser, file, **options)

    return show
