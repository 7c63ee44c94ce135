"""The manual's search spaces load, and it names every component and option."""

import re
from pathlib import Path

import pytest

from explorer.catalog import EVERYTHING
from explorer.space import load_space

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_search_spaces_load(example, tmp_path):
    (tmp_path / "example.yaml").write_text(example, "utf-8")
    assert list(load_space(tmp_path / "example.yaml").curves())


@pytest.mark.parametrize("kind", EVERYTHING)
def test_every_component_and_option_is_documented(kind):
    page = "search-spaces.md" if kind == "training" else f"{kind}s.md"
    documented = set(re.findall(r"`(\w+)[`:]", (ROOT / "docs" / page).read_text("utf-8")))
    names = {
        word for name, entry in EVERYTHING[kind].items() for word in (name, *entry.option_names())
    }
    assert names - documented <= {"label"}
