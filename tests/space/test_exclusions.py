"""`exclude` leaves combinations out of a search space."""

import pytest

import explorer
from explorer import InputError
from explorer.space import load_space
from tests.support.sweeps import sweep_planted

SPACE = {
    "task": ["copy", {"name": "associative_recall", "label": "Recall"}],
    "memory": [4, 16],
    "lr": [0.01],
    "seeds": 1,
    "architecture": [{"name": "gru", "hidden": [8, 16]}, "lru"],
    "optimizer": {"name": "adam", "eps": [1e-8, 1e-4]},
}
# Its pairs do not fit in this memory, which would be refused.
TOO_SHORT = {"task_label": "recall", "memory": 4}


def test_a_curve_is_left_out_if_it_matches_every_key_of_a_rule(tmp_path):
    rules = [
        TOO_SHORT,
        {"architecture": "GRU", "architecture.hidden": [16], "optimizer_eps": "1e-4"},
    ]
    with pytest.raises(InputError, match="do not fit"):
        load_space(SPACE)
    ran = sweep_planted(SPACE | {"exclude": rules}, tmp_path, lambda trial: 0.1)
    assert len(ran) == 3 * 5
    stored = explorer.query(tmp_path, "SELECT * FROM trials")
    assert stored.filter(architecture_hidden=16, optimizer_eps=1e-4).is_empty()
    assert stored.filter(task="associative_recall")["memory"].unique().to_list() == [16]
    again = load_space(load_space(SPACE | {"exclude": rules}).declared)
    assert {curve.id for curve in again.curves()} == set(stored["curve_id"])


def test_a_files_rules_match_flags_numbers_and_none(tmp_path):
    lines = "task: copy", "memory: 4", "lr: 0.1", "architecture: {name: gru, glu: [true, false]}"
    rules = "exclude: [{architecture_glu: True, memory: 4.0}, {optimizer_clip: none}]"
    (file := tmp_path / "a.yaml").write_text(
        "\n".join([*lines, "optimizer: {name: sgd, clip: [1, none]}", rules])
    )
    (curve,) = load_space(file).curves()
    assert (curve.architecture.glu, curve.optimizer.clip) == (False, 1)


def test_a_rule_that_matches_nothing_is_named():
    space = load_space(SPACE | {"exclude": [TOO_SHORT, {"architecture": "lstm"}]})
    assert "exclude[1] matches no curve, so it leaves nothing out." in space.notes()


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"architecture_hiden": 8}, "Did you mean 'architecture_hidden'"),
        ("gru", "Name a combination"),
        ({"optimizer": "adam", "memory": [4, 16]}, "leaves nothing to run"),
    ],
)
def test_refusals(rule, words):
    with pytest.raises(InputError, match=words):
        load_space(SPACE | {"exclude": [TOO_SHORT, rule]})
