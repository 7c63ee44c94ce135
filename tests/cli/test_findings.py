"""The tables that end a sweep."""

import re

import pytest

from explorer.cli.findings import MAX_ROWS, print_best_lrs, print_findings
from tests.support.planted import plant, tables


@pytest.mark.parametrize("memory", [[8], [8, 16]])
def test_a_table_that_is_cut_short_keeps_the_best_methods(tmp_path, capsys, memory):
    scales = list(range(1, MAX_ROWS + 4))
    space = {"architecture": {"name": "gru", "init_scale": scales}, "memory": memory}
    found = tables(plant(tmp_path, lambda trial: 1 / trial.curve.architecture.init_scale, **space))
    if len(memory) == 1:
        print_best_lrs(found.sensitivity, "memory")
    else:
        print_findings(found.sensitivity, found.scaling, "memory")
    printed = capsys.readouterr().out
    assert set(map(int, re.findall(r"init_scale=(\d+)", printed))) == set(scales[3:])
    assert "and 3 that rank no higher" in printed
