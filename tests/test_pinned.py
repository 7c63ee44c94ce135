"""Numbers, ids and names are as they were released."""

import pytest

from tests import pinning
from tests.support.commands import python

PINNED = pinning.pinned()


@pytest.mark.parametrize("name", PINNED["curves"])
def test_a_seeded_training_keeps_its_id_and_its_losses(name):
    """If a change is meant to move these, raise the component's revision and pin it again."""
    expected = PINNED["curves"][name]
    found = pinning.trained(expected["space"])
    assert found["trial_id"] == expected["trial_id"]
    # Processors differ in rounding.
    assert found["losses"] == pytest.approx(expected["losses"], rel=2e-4)


def test_defaults_never_change():
    """An id leaves defaults out, so a changed default would pass old trials off as new ones."""
    current = pinning.defaults()
    assert {name: current[name] for name in PINNED["defaults"]} == PINNED["defaults"]


@pytest.mark.slow
def test_no_name_argument_flag_or_column_is_lost():
    current = pinning.interface()
    for name, expected in PINNED["interface"].items():
        assert pinning.keeps(current[name], expected), (name, current[name], expected)


@pytest.mark.slow
def test_ops_is_reached_from_a_bare_import_which_loads_no_torch(tmp_path):
    program = """
import sys, explorer

print("ops" in dir(explorer), "torch" in sys.modules)
print(explorer.ops.scan.__module__, "torch" in sys.modules)
"""
    assert python(tmp_path, program).split() == ["True", "False", "explorer.ops", "True"]
