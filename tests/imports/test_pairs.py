"""A stored trial has the lr that a run was given, and the loss at which that run ended."""

import json
import random
import struct
import zlib

import pytest

import explorer

LOSSES = {0.001: 2.9, 0.003: 2.5, 0.01: 2.7, 0.03: 3.4}
SQL = "SELECT lr, loss FROM trials WHERE status <> 'failed' ORDER BY lr"


def written(rows, form):
    """A file's name and text, and the prefix of its columns."""
    match form:
        case "csv":
            lines = [rows[0], *(row.values() for row in rows)]
            return "a.csv", "".join(",".join(map(str, line)) + "\n" for line in lines), ""
        case "text":
            lines = (" ".join(f"{name}={value}" for name, value in row.items()) for row in rows)
            return "a.log", "\n".join(lines), ""
        case "lines":
            return "a.jsonl", "\n".join(map(json.dumps, rows)), ""
        case "nested":
            return "a.json", json.dumps({"all": rows}), "all."
    return "a.json", json.dumps({name: [row[name] for row in rows] for name in rows[0]}), ""


@pytest.mark.parametrize("form", ["csv", "text", "lines", "nested", "columns"])
def test_no_stored_pair_is_absent_from_the_source(form, tmp_path):
    rng, accepted = random.Random(0), 0
    for case in range(12):
        runs = {lr: round(rng.uniform(1, 5), 6) for lr in rng.sample(list(LOSSES), 4)}
        if case % 4 == 0:  # a table of runs, with no step
            files = [[{"lr": lr, "loss": loss} for lr, loss in runs.items()]]
        elif case % 4 == 1:  # a table of runs that stopped at different epochs
            epochs = sorted(rng.sample(range(1, 1000), 4))
            files = [[{"epoch": epochs.pop(0), "lr": lr, "loss": runs[lr]} for lr in runs]]
        else:  # a log for each run, with or without steps
            files = [
                [
                    {"step": 10 * i, "lr": lr * share, "loss": runs[lr] + (3 - i)}
                    if case % 4 == 2
                    else {"lr": lr * share, "loss": runs[lr] + (3 - i)}
                    for i, share in enumerate([rng.random(), 1, 0.5, rng.random() / 2])
                ]
                for lr in runs
            ]
        for index, rows in enumerate(files):
            name, text, prefix = written(rows, form)
            (folder := tmp_path / f"{case}/{index}").mkdir(parents=True)
            (folder / name).write_text(text)
        store, flags = tmp_path / f"store{case}", {"lr": f"{prefix}lr", "loss": f"{prefix}loss"}
        try:
            explorer.import_results(folder.parent, store=store, **flags)
        except explorer.InputError:
            assert not store.exists()
        else:
            accepted += 1
            assert explorer.query(store, SQL).rows() == sorted(runs.items())
    assert accepted >= 3


def test_a_list_of_changes_is_no_schedule(gather):
    changes = [{"knob": "lr", "value": lr, "loss": loss} for lr, loss in LOSSES.items()]
    study = json.dumps({"changes": [*changes, {"knob": "decay", "value": 0.2, "loss": 2.6}]})
    with pytest.raises(explorer.InputError, match=r"study\.json: its lr changes"):
        flags = {"lr": "changes.value", "loss": "changes.loss", "by": "changes.knob,path.1"}
        gather({"w64/study.json": study, "w128/study.json": study}, **flags)


def test_a_last_lr_does_not_override_the_setting_above_several_seeds(gather, ask):
    files = {f"{lr}/config.yaml": f"lr: {lr}" for lr in LOSSES} | {
        f"{lr}/{seed}/result.json": json.dumps({"lr": lr / 10, "seed": seed, "loss": loss})
        for lr, loss in LOSSES.items()
        for seed in (0, 1)
    }
    with pytest.raises(explorer.InputError, match=r"own\.lr, shared\.lr"):
        gather(files, seed="seed")
    gather(files, lr="shared.lr", seed="seed")
    assert dict(ask(SQL)) == LOSSES


def test_a_crashed_runs_file_is_not_taken_for_shared_settings(gather):
    files = {"a.json": '{"lr": 1, "loss": 1}', "b.json": '{"lr": 2, "loss": 2}'}
    files |= {"c.json": '{"lr": 3, "status": "failed"}', "config.yaml": "lr: 9"}
    result = gather(files)
    assert (result.trials, result.skipped) == (2, {"crashed": 1})


def test_the_lr_that_a_tune_trial_reports_is_not_its_setting(gather):
    reports = [{"config": {"lr": 0}, "lr": 0, "loss": 1, "training_iteration": 1}] * 2
    files = {
        f"{lr}/result.json": "\n".join(
            json.dumps(report | {"config": {"lr": lr}, "lr": lr / divisor})
            for report, divisor in zip(reports, (2, 4), strict=True)
        )
        for lr in LOSSES
    }
    with pytest.raises(explorer.InputError, match=r"Give --lr config\.lr"):
        gather(files)


@pytest.mark.parametrize("fields", [2_003, 30_000])
def test_a_file_with_many_fields_is_a_run(gather, ask, fields):
    files = {f"run{lr}.json": json.dumps({"lr": lr, "loss": LOSSES[lr]}) for lr in LOSSES}
    norms = {f"n{index}": 1 for index in range(fields)}
    files["run0.003.json"] = json.dumps({"norms": norms, "lr": 0.003, "loss": 2.5})
    assert gather(files).skipped == {} and dict(ask(SQL)) == LOSSES


def test_a_setting_that_few_paths_have_can_be_named(gather, ask):
    files = {f"other_{name}/result.json": '{"loss": 1}' for name in "abcde"}
    files |= {f"tune_lr{lr}/result.json": json.dumps({"loss": LOSSES[lr]}) for lr in LOSSES}
    assert gather(files, lr="path.lr").skipped == {"no lr": 5} and dict(ask(SQL)) == LOSSES


def test_text_logs(gather, ask):
    start = "starting\nstep 0: train loss 4.1, val loss 4.2\n"
    files = {
        f"lr_{lr}.log": f"{start}step 100: train loss 1, val loss {loss}\n"
        for lr, loss in (LOSSES | {0.03: "nan"}).items()
    }
    files["lr_1.log"] = f"{start}Traceback (most recent call last):\n  File 'a.py', line 3\n"
    files["lr_2.log"] = files["lr_0.01.log"] * 2
    result = gather(files, lr="path.lr", loss="val loss")
    assert (result.trials, result.diverged) == (4, 1)
    assert result.skipped == {"crashed": 1, "several runs in one file": 1}
    assert dict(ask(SQL)) == LOSSES | {0.03: None}
    assert gather(files, lr="path.lr", loss="val_loss").added == 0


def test_a_text_logs_header_gives_the_lr_that_was_set(gather, ask):
    files = {
        f"{index}/train.out": f"Namespace(lr={lr}, epochs=2)\n"
        f"epoch 1 | lr {lr / 2} | loss 9\nepoch 2 | lr 0.0 | loss {loss}\n"
        for index, (lr, loss) in enumerate(LOSSES.items())
    }
    assert gather(files).notes == [] and dict(ask(SQL)) == LOSSES


@pytest.mark.parametrize(
    ("losses", "last"),
    [([3, 1.0, None, None], None), ([None], None), ([3, None, 1.0, None], 1.0), ([None, 1.0], 1.0)],
)
def test_a_null_that_ends_a_wandb_history_is_a_divergence(gather, ask, tmp_path, losses, last):
    from wandb.proto.wandb_internal_pb2 import Record

    def item(key, value):
        return {"key": key, "value_json": json.dumps(value)}

    records = [Record(config={"update": [item("lr", 0.1)]})]
    for step, loss in enumerate(losses):
        records.append(Record(history={"item": [item("_step", step), item("loss", loss)]}))
        records.append(Record(summary={"update": [item("loss", loss)]}))
    data = b":W&B\xe1\xbe\x00"
    for record in (*records, Record(exit={"exit_code": 0})):
        body = record.SerializeToString()
        data += struct.pack("<IHB", zlib.crc32(b"\x01" + body), len(body), 1) + body
    (folder := tmp_path / "runs/run-1").mkdir(parents=True)
    (folder / "run.wandb").write_bytes(data)
    assert gather({}).diverged == (last is None) and ask(SQL) == [(0.1, last)]


def test_mlflows_logged_models_are_no_runs(gather):
    files = {
        "1/meta.yaml": "name: sweep",
        "1/a/meta.yaml": "lifecycle_stage: active\nstatus: 3",
        "1/models/m-1/meta.yaml": "lifecycle_stage: active\nstatus: READY",
    }
    for folder in ("1/a", "1/models/m-1"):
        files |= {f"{folder}/params/lr": "0.1", f"{folder}/metrics/loss": "5 2.5 0\n"}
    result = gather(files)
    assert (result.trials, result.skipped) == (1, {})
