"""What is said when compared architectures differ in size, depth, convolution or feed-forward."""

import re
import shutil
from pathlib import Path

import polars as pl
import pytest
import yaml

import explorer
from explorer.reports.findings import findings
from explorer.reports.measure_tables import ranking_table
from explorer.reports.regrouping import sections
from explorer.store import Manifest, Store, stamped
from tests.models.test_sizes import OwnBlocks
from tests.support.building import space_of, trials_of
from tests.support.planted import planted_rows, tables
from tests.support.sweeps import run_locally, sweep_planted


def sized(folder, architecture, size=lambda curve: 1000, against=None, **space):
    """Tables in which `size` gives each curve's parameters, and only gru learns at every lr."""
    space = space_of(architecture=architecture, lr=[0.01, 0.1, 1], **space)
    trials, manifest, store = trials_of(space), Manifest.of(space), Store(folder)
    rows = planted_rows(trials, lambda it: 0.1 + it.lr * (it.curve.architecture.name != "gru"))
    rows = rows.with_columns(parameters=pl.Series([size(it.curve) for it in trials]))
    store.write_manifest(manifest)
    store.append([stamped({"trials": rows}, manifest.sweep_id)])
    return tables(folder, against=against)


def each(*names, **options):
    return [{"name": name} | options for name in names]


def by_name(**sizes):
    return lambda curve: sizes[curve.architecture.name]


def said(found):
    return [text for text in found.cautions if "architectures differ" in text]


def test_every_difference_is_named_wherever_two_methods_are_compared(tmp_path):
    found = sized(
        tmp_path, [{"name": "attention", "convolution": 3}, "gru"], by_name(attention=5000, gru=900)
    )
    assert found.comparison["method_label_a", "unmatched"].rows() == [
        (
            "attention · sgd",
            "parameters 5,000 vs 900; layers 2 vs 1; convolution 3 vs 0; feed_forward 4 vs 0",
        )
    ]
    assert found.ranking["unmatched"].to_list() == [
        "parameters 900 vs 5,000; layers 1 vs 2; convolution 0 vs 3; feed_forward 0 vs 4",
        None,
    ]
    assert said(found) == [
        "The architectures differ in size (900 parameters for gru; 5,000 for attention), depth "
        "(1 for gru; 2 for attention), convolution (0 for gru; 3 for attention) and feed-forward "
        "width (0 for gru; 4 for attention), which may explain a difference in their results. To "
        "match them, give each the same `parameters` (in place of `hidden`), `layers`, "
        "`convolution` and `feed_forward`."
    ]
    (section,) = sections(found)
    lead = findings(section)["Basin width"][-1]
    assert lead.endswith("differ in size, depth, convolution and feed-forward width.")
    assert {"layers", "convolution", "feed-forward"} <= set(ranking_table(section).headings)


@pytest.mark.parametrize(("size", "is_matched"), [(800, 1), (1250, 1), (799, 0), (1251, 0)])
def test_sizes_match_within_a_quarter_of_the_smaller(tmp_path, size, is_matched):
    found = sized(tmp_path, ["gru", "lstm"], by_name(gru=1000, lstm=size))
    assert found.comparison["unmatched"].null_count() == is_matched == (not said(found))
    (section,) = sections(found)
    assert ("differ in" not in str(findings(section))) == is_matched
    assert "layers" not in ranking_table(section).headings


def test_what_was_varied_for_one_architecture_is_not_remarked_on(tmp_path):
    varied = {"name": "gru", "layers": [1, 2], "convolution": [0, 4]}
    found = sized(tmp_path, varied, lambda curve: 1000 * curve.architecture.layers)
    assert found.comparison["unmatched"].null_count() == 2 and not said(found)
    assert not found.ranking["unmatched"].count()


def test_architectures_in_several_settings_are_judged_by_their_closest_pair(tmp_path):
    def size(curve):
        return 1000 * curve.architecture.layers

    found = sized(tmp_path / "a", each("gru", "lstm", convolution=[0, 4]), size)
    assert not said(found) and found.comparison["unmatched"].count() == 2
    (text,) = said(sized(tmp_path / "b", each("gru", "mamba", layers=[1, 2]), size))
    assert "differ in convolution (0 for gru; 4 for mamba), which" in text


def test_the_axis_is_no_difference_and_each_contest_stands_alone(tmp_path):
    both = each("gru", "lstm", layers=[1, 2])
    found = sized(tmp_path / "a", both, against="architecture_layers", memory=[2, 4])
    assert found.ranking["unmatched"].null_count() == 4 and not said(found)
    found = sized(tmp_path / "b", ["gru", "mamba"], task=["adding", "copy"])
    assert found.ranking["unmatched"].to_list() == ["convolution 0 vs 4", None] * 2
    assert len(said(found)) == 1


def test_a_difference_at_one_memory_is_placed(tmp_path):
    def size(curve):
        return 3000 if (curve.architecture.name, curve.memory) == ("gru", 2) else 1000

    (text,) = said(sized(tmp_path, ["gru", "lstm"], size, memory=[2, 4]))
    assert text.startswith("At memory 2, the architectures differ in size (1,000 parameters for")


def test_sizes_that_were_asked_to_match_get_other_advice(tmp_path):
    both = each("gru", "lstm", parameters=100)
    (text,) = said(sized(tmp_path, both, by_name(gru=80, lstm=120)))
    assert text.endswith("results. No widths bring the sizes closer, so ask for more `parameters`.")


def test_only_the_size_of_a_users_model_is_known(tmp_path):
    own = {"name": OwnBlocks, "convolution": 9, "feed_forward": "wide"}
    assert not said(sized(tmp_path / "a", [own, "attention"]))
    found = sized(tmp_path / "b", [own, "attention"], by_name(OwnBlocks=10, attention=1000))
    assert found.comparison["unmatched"].item() == "parameters 10 vs 1,000"
    assert said(found)[0].endswith("Set the size of your own model through its arguments.")


def test_nothing_is_known_of_an_import(tmp_path):
    source, store = tmp_path / "runs.csv", tmp_path / "store"
    source.write_text("lr,loss,architecture,architecture_convolution\n1,1,gru,0\n1,2,mamba,4\n")
    by = ["architecture", "architecture_convolution"]
    explorer.import_results(source, store=store, lr="lr", loss="loss", by=by)
    found = tables(store)
    assert not found.ranking["unmatched"].count() and not said(found)


@pytest.fixture
def released(tmp_path):
    """The first release wrote it, before every architecture had these options."""
    return shutil.copytree(Path(__file__).parents[2] / "stores/before_blocks", tmp_path / "store")


def test_released_rows_have_the_blocks_that_they_ran_with_and_join_new_ones(released):
    (space,) = (it.source for it in Store(released).manifests)
    added = sweep_planted(space | {"seeds": 2, "memory": [4, 8]}, released, lambda trial: 0.1)
    assert len(added) == 3 * 4 - 3
    found = tables(released)
    blocks = found.scaling["method_label", "architecture_convolution", "architecture_feed_forward"]
    assert blocks.rows() == [("attention · sgd", 0, 4), ("gru · sgd", 0, 0), ("mamba · sgd", 4, 0)]
    assert found.sensitivity["seeds"].to_list() == [2] * 6


def test_a_sweep_ends_with_the_warning(released):
    (space,) = (it.source for it in Store(released).manifests)
    (released.parent / "space.yaml").write_text(yaml.safe_dump(space))
    ended = run_locally(released.parent, "sweep", "space.yaml", "--store", released, "--no-report")
    assert re.search(r"Warning: The arch.*convolution \(0 for attention and gru; 4", ended.stderr)
