"""A flipped bit anywhere in a store gives the same answers, or an error that names the file."""

import json
import random
import shutil
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import explorer
from explorer.store import Store, compacting
from explorer.store.checksums import has_seal
from explorer.store.local import LocalFolder
from explorer.store.rows import stamped
from explorer.store.schema import SCHEMAS
from tests.support.building import SPACE
from tests.support.planted import plant
from tests.support.sweeps import sweep_planted

PARTS = [*SCHEMAS, "sweeps"]


@pytest.fixture
def old(tmp_path):
    """A store that the first release wrote, with no checksums."""
    return shutil.copytree(Path(__file__).parents[1] / "stores/format_1", tmp_path / "store")


def contents(folder, part):
    store = Store(folder)
    if part == "sweeps":
        return store.manifests
    return store.scan(part).sort(pl.all()).collect().write_json()


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def files_of(folder):
    return {file: file.read_bytes() for file in folder.glob("*/*")}


def first_loss_bit(file):
    column = pq.read_metadata(file).row_group(0).column(pq.read_schema(file).names.index("loss"))
    start = column.dictionary_page_offset or column.data_page_offset
    return 8 * (start + column.total_compressed_size - 2)


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_a_flip_in_any_byte_is_named_or_harmless(old, part):
    explorer.compact(old)
    Store(old).append([stamped({"logs": pl.DataFrame({"trial_id": ["a"], "text": ["loss 1"]})})])
    file = min((old / part).iterdir())
    data, expected, rng = file.read_bytes(), contents(old, part), random.Random(0)
    bits = [8 * byte + rng.randrange(8) for byte in range(len(data))]
    seal = data.rindex(b"explorer-crc32:")
    for bit in (*bits, *range(8 * seal - 32, 8 * (seal + 25))):
        file.write_bytes(flipped(data, bit))
        try:
            found = contents(old, part)
        except explorer.InputError as error:
            assert f"{file} is damaged" in str(error), bit
        else:
            assert found == expected, bit


READERS = {
    "query": lambda store: explorer.query(store, "SELECT count(*) FROM trials"),
    "status": explorer.status,
    "compact": explorer.compact,
    "charts": explorer.charts,
    "report": lambda store: explorer.report(store, store.parent / "page.html"),
    "export": lambda store: explorer.export_optuna(store, str(store.parent / "studies.db")),
    "resume": lambda store: explorer.dry_run(SPACE, store=store),
}


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_refuses_a_changed_loss(tmp_path, reader):
    store = plant(tmp_path / "store", lambda trial: trial.lr / 7, lr=[1, 2, 3])
    (file,) = store.glob("trials/*")
    file.write_bytes(flipped(file.read_bytes(), first_loss_bit(file)))
    with pytest.raises(explorer.InputError, match=f"{file} is damaged"):
        READERS[reader](store)


def test_other_tools_can_verify_the_pages(tmp_path):
    (file,) = plant(tmp_path, lambda trial: trial.lr / 7, lr=[1, 2, 3]).glob("trials/*")
    assert pq.read_table(file, page_checksum_verification=True).num_rows == 3
    file.write_bytes(flipped(file.read_bytes(), first_loss_bit(file)))
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(file, page_checksum_verification=True)


@pytest.mark.parametrize("merged_bytes", [1, compacting.MERGED_BYTES])
def test_compaction_gives_old_files_checksums_once(old, monkeypatch, merged_bytes):
    monkeypatch.setattr(compacting, "MERGED_BYTES", merged_bytes)
    assert not any(map(has_seal, files_of(old).values()))
    expected = [contents(old, part) for part in PARTS]
    explorer.compact(old)
    assert all(map(has_seal, (written := files_of(old)).values()))
    assert [contents(old, part) for part in PARTS] == expected
    explorer.compact(old)
    assert files_of(old) == written


def test_old_and_new_files_are_one_table_to_other_tools(old):
    before = pl.read_parquet(old / "trials").height
    sweep_planted(SPACE, old, lambda trial: 0.1)
    assert pl.read_parquet(old / "trials").height == before + 1
    assert pq.read_table(old / "trials").num_rows == before + 1


@pytest.mark.parametrize("has_lost_its_seal", [False, True])
def test_compaction_gives_no_new_checksum_to_a_damaged_file(tmp_path, has_lost_its_seal):
    for memory in (1, 2):
        plant(tmp_path, lambda trial: trial.lr / 7, lr=[1, 2, 3], memory=memory)
    file = min(tmp_path.glob("trials/*"))
    data = flipped(file.read_bytes(), first_loss_bit(file))
    file.write_bytes(data.replace(b"crc32", b"crc33") if has_lost_its_seal else data)
    before = files_of(tmp_path)
    with pytest.raises(explorer.InputError, match=f"{file} is damaged"):
        explorer.compact(tmp_path)
    assert files_of(tmp_path) == before


def test_compaction_verifies_the_very_bytes_that_it_merges(tmp_path, monkeypatch):
    for memory in (1, 2):
        plant(tmp_path, lambda trial: trial.lr / 7, lr=[1, 2, 3], memory=memory)
    file = min(tmp_path.glob("trials/*"))
    data = flipped(file.read_bytes(), first_loss_bit(file))
    monkeypatch.setattr(LocalFolder, "remove_stale", lambda *_: file.write_bytes(data))
    with pytest.raises(explorer.InputError, match=f"{file} is damaged"):
        explorer.compact(tmp_path)


def test_an_edited_manifest_is_refused_with_the_way_to_accept_the_edit(tmp_path):
    (file,) = plant(tmp_path, lambda trial: 0.1).glob("sweeps/*")
    file.write_bytes(file.read_bytes() + b"\n")
    with pytest.raises(explorer.InputError, match=r'was edited.*delete the key "checksum"'):
        explorer.status(tmp_path)


def test_a_manifest_can_be_edited_once_its_checksum_is_deleted(tmp_path):
    (file,) = plant(tmp_path, lambda trial: 0.1).glob("sweeps/*")
    fields = json.loads(file.read_bytes())
    del fields["checksum"]
    file.write_text(json.dumps(fields | {"name": "edited"}, indent=2) + "\n")
    explorer.compact(tmp_path)
    assert explorer.status(tmp_path)["name"].item() == "edited"
