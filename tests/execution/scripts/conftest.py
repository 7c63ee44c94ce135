import pytest

from tests.support.scripts import enter


@pytest.fixture(autouse=True)
def in_the_project(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
