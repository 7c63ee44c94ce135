"""Numbers, ids and names are as they were released."""

import pytest

from tests import pinning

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
        assert [it for it in current[name] if it in expected] == expected, name
