"""The manual's examples run, its links lead somewhere, and every component is described."""

import re
from pathlib import Path

import pytest

import explorer
from explorer.catalog import EVERYTHING
from explorer.space import load_space
from tests import api_reference, pinning
from tests.support.commands import python
from tests.support.sweeps import sweep_locally

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "reports/README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES += [ROOT / "CHANGELOG.md"]


def examples(language, pages=PAGES):
    return [
        pytest.param(block, id=page.name)
        for page in pages
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a brief quickstart in runs/."""
    folder = tmp_path_factory.mktemp("manual")
    brief = {
        "seeds": 3,
        "memory": [2, 3, 4],
        "lr": [1e-4, 3e-3, 0.03, 10],
        "training": {"steps": 100, "batch_size": 8},
    }
    space = (
        load_space("quickstart").declared
        | brief
        | {"probes": {"name": "sharpness", "stage": "start"}}
    )
    sweep_locally(space, folder / "runs/quickstart")
    return folder


@pytest.mark.parametrize("example", examples("yaml"))
def test_example_search_spaces_load(example, tmp_path):
    (tmp_path / "example.yaml").write_text(example, "utf-8")
    assert list(load_space(tmp_path / "example.yaml").curves())


@pytest.mark.slow
@pytest.mark.parametrize("example", examples("sql", PAGES[2:]))
def test_example_queries_find_rows(example, folder):
    for statement in filter(str.strip, example.split(";")):
        assert explorer.query(folder / "runs/quickstart", statement).height, statement


@pytest.mark.slow
def test_python_examples_run_as_in_a_notebook_that_has_a_ray(folder):
    code = "\n".join(
        example.values[0] for example in examples("python") if example.id != "tutorial.md"
    )
    program = f"""
import ray
from explorer.execution.ray_tune.connection import connected

with connected(None):
    exec({code!r})
    completed = explorer.status("runs/filter")["completed"].item()
    print(type(model).__name__, history.height, trials.height, completed, ray.is_initialized())
"""
    assert python(folder, program).splitlines()[-1] == "Trained 31 216 36 True"


@pytest.mark.slow
def test_the_tutorial_goes_from_a_new_layer_to_a_figure(tmp_path):
    python(
        tmp_path, "\n".join(it.values[0] for it in examples("python", [ROOT / "docs/tutorial.md"]))
    )
    figure = (tmp_path / "basin_width.svg").read_text("utf-8")
    assert all(name in figure for name in ("Leaky", "Forgetful", "gru", "gated_deltanet"))
    trials = explorer.query(tmp_path / "runs/tutorial", "SELECT * FROM trials")
    assert set(trials["kernels"]) == {"cpu"} and "failed" not in trials["status"]
    assert trials["parameters"].max() < 1.25 * trials["parameters"].min()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", it.lower().replace(" ", "-")) for it in headings
            ]


@pytest.mark.parametrize("kind", EVERYTHING)
def test_every_released_component_and_option_is_in_the_manual(kind):
    """A new component needs no entry in the manual until it is pinned for a release."""
    page = "search-spaces.md" if kind == "training" else f"{kind}s.md"
    documented = set(re.findall(r"`(\w+)[`:]", (ROOT / "docs" / page).read_text("utf-8")))
    pinned, names = pinning.pinned()["defaults"], set()
    for name, entry in EVERYTHING[kind].items():
        released = {option for option in entry.option_names() if f"{name}.{option}" in pinned}
        if kind == "probe":
            names |= {name, *entry.option_names()}
        elif released:
            names |= {name, *released, *entry.cosmetic - entry.derived}
    assert names and names - documented <= {"label"}


@pytest.mark.parametrize("kind", EVERYTHING)
def test_every_component_has_a_docstring_and_every_option_a_description(kind):
    """`explorer list` shows them, so a new component is described without the manual."""
    for name, entry in EVERYTHING[kind].items():
        assert (entry.__doc__ or "").strip(), f"Give the {kind} {name} a docstring."
        for option in entry.option_names():
            assert entry.model_fields[option].description, f"Give {name}.{option} a description."


def test_the_api_reference_is_that_of_the_docstrings():
    stored = api_reference.FILE.read_text("utf-8")
    assert stored == api_reference.page(), "Run `python -m tests.api_reference`."
