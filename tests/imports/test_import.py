"""Importing results: the same runs in every form, as people really save them."""

import json
import math
import random

import optuna
import polars as pl
import pytest
import xlsxwriter

import explorer
from tests.support.commands import run

RUNS = [
    {"opt": opt, "width": width, "lr": lr, "seed": seed, "loss": loss + seed / 8 + width / 1000}
    for opt in ("sgd", "adam")
    for width in (64, 256)
    for lr, loss in ((1.1e-5, 2.5), (1e-3, 1.25), (0.1, math.nan))
    for seed in (0, 1, 2)
]
FLAGS = {"lr": "lr", "loss": "loss", "seed": "seed", "memory": "width", "by": "opt", "name": "runs"}
CLEAN = pl.DataFrame(RUNS).write_csv()


def lines(change):
    return "\n".join(map(change, CLEAN.splitlines()))


FORMS = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "german.csv": CLEAN.replace(",", ";").replace(".", ","),
    "excel.csv": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("0.000011", "1.10E-05"),
    "titled.csv": "Our lr sweep, March,,,\n,,,,\n\n" + CLEAN.replace("\nadam", "\n,,,,\nadam", 1),
    "spaced.csv": lines(lambda line: f" {line.replace(',', ' , ')} "),
    "cased.csv": CLEAN.replace("lr", "LR").replace("loss", "Loss"),
    "quoted.csv": lines(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "list.json": json.dumps(RUNS),
    "lines.jsonl": "\n".join(map(json.dumps, RUNS)),
    "columns.json": json.dumps(pl.DataFrame(RUNS).to_dict(as_series=False)),
    "wrapped.json": json.dumps({"version": 2, "runs": RUNS}, indent=2),
}


@pytest.mark.parametrize("file", [*FORMS, "table.parquet"])
def test_every_form_gives_the_same_trials(bring, ask, tmp_path, file):
    pl.DataFrame(RUNS).write_parquet(tmp_path / "made")
    result = bring(FORMS.get(file) or (tmp_path / "made").read_bytes(), file, **FLAGS)
    assert (result.trials, result.diverged, result.curves, result.skipped) == (36, 12, 4, {})
    expected = [(*list(it.values())[:4], None if it["lr"] == 0.1 else it["loss"]) for it in RUNS]
    assert set(ask("SELECT opt, memory, lr, seed, loss FROM trials")) == set(expected)
    assert bring(CLEAN, **FLAGS).added == 0
    [(best, loss, edge)] = ask(
        "SELECT best_lr, best_loss, edge_lr FROM sensitivity WHERE opt = 'sgd' AND memory = 64"
    )
    assert (best, loss, edge) == pytest.approx((1e-3, 1.25 + 0.125 + 0.064, 1e-2))


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (CLEAN, {"loss": "val_loss"}, ["no column 'val_loss'", "opt, width, lr, seed"]),
        (CLEAN, {"lr": "learning_rate"}, ["no column 'learning_rate'", "width"]),
        (CLEAN, {"seed": "seed"}, ["differ in: opt, width", "--by"]),
        ("lr;loss\n1;1,024\n2;3", {}, ["line 2", "--decimal"]),
        ("lr;loss\n0.001;2,512", {}, ["line 2", "--decimal"]),
        ("lr;loss\n0,001;2.512", {}, ["line 2", "--decimal"]),
        ("lr,loss\n1,1\nlr,loss,acc\n2,1,1", {}, ["line 3"]),
        ('lr,loss,note\n1,1,"a\n2,2,b\n3,3,"c', {}, ["line 2", "quote"]),
        ("lr,step,loss\n3,1,3\n2,2,2\n1,3,1", {"step": "step"}, ["schedule"]),
        ('[{"lr": [0.1, 0.01], "loss": 1}]', {"file": "a.json"}, ["not a number"]),
        ('{"lr": 1, "loss": 1}\nnull\n{}', {"file": "a.jsonl"}, ["record 2"]),
        (
            '[{"loss": 1, "log": [{"lr": 2}, {"lr": 1}]}]',
            {"file": "a.json", "lr": "log.lr"},
            ["changes within the list 'log'"],
        ),
        ("step 1 lr 1 loss 2", {"file": "a.log"}, ["one run's log"]),
        ("lr,loss,dataset\n1,1,a", {"task": "datset"}, ["'dataset'"]),
        ("lr,loss,ds,task\n1,1,a,b", {"task": "ds", "by": "task"}, ["both be called"]),
        ("lr,loss\n0.1,good", {}, ["line 2", "'good'"]),
        ("lr,loss\n0,1,0,5", {}, ["line 2", "4 values"]),
        ('lr,loss\n0.1,"1\n0.2,2', {}, ["line 2", "quote"]),
        ("lr,loss,loss\n0.1,1,2", {}, ["2 columns"]),
        ("lr,loss\n,1\n,2", {}, ["empty in every row"]),
        ("lr,loss\n", {}, ["no rows"]),
        ("", {}, ["empty"]),
        ("lr,loss,é\n0.1,1,2".encode("cp1252"), {}, ["--encoding"]),
        (b"\x80\x04pickle", {}, ["pickle"]),
        ('[{"lr": 0.1, "loss": 1}, {"lr"', {"file": "cut.json"}, ["not valid JSON"]),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(bring, tmp_path, content, flags, words):
    with pytest.raises(explorer.InputError) as refusal:
        bring(content, **flags)
    assert [word for word in words if word not in str(refusal.value)] == []
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("mark", ".,")
def test_numbers_of_every_length_and_notation_are_read_as_written(bring, ask, mark):
    rng = random.Random(0)
    written = [
        f"{10 ** rng.uniform(-3, 3):.{digits}{form}}"
        for digits in range(1, 8)
        for form in "eEf%"
        for _ in range(12)
    ]
    rows = [f"{lr};{text.replace('.', mark)}" for lr, text in enumerate(written, 1)]
    bring("\n".join(["lr;loss", *rows]))
    expected = [float(text.rstrip("%")) / (100 if "%" in text else 1) for text in written]
    assert sorted(loss for (loss,) in ask("SELECT loss FROM trials")) == pytest.approx(
        sorted(expected), rel=1e-9
    )


def test_the_flag_settles_an_ambiguous_number(bring, ask):
    bring("lr;loss\n1;1,024", decimal=",", name="a")
    bring("lr;loss\n1;1,024", decimal=".", name="b")
    assert ask("SELECT loss FROM trials ORDER BY task") == [(1.024,), (1024,)]


def test_every_row_is_a_trial_or_is_counted(bring):
    rows = [
        "1,inf,",
        "2,,",
        "3,1,pruned",
        "4,1,Crashed",
        ",1,",
        "0,1,",
        "5,1,finished",
        "5,1,finished",
    ]
    result = bring("\n".join(["lr,loss,state", *rows]))
    assert (result.trials, result.diverged) == (2, 1)
    assert sum(result.skipped.values()) == len(result.skipped) == 6


def test_a_changed_result_is_refused(bring):
    bring("lr,loss\n1,2")
    with pytest.raises(explorer.InputError, match="--name"):
        bring("lr,loss\n1,3")


def test_step_keeps_each_runs_last_row(bring, ask):
    result = bring("lr,step,loss\n1,100,0.5\n1,20,9\n2,20,8\n2,100,0.7", step="step")
    assert ask("SELECT lr, loss FROM trials ORDER BY lr") == [(1, 0.5), (2, 0.7)]
    assert result.skipped == {"earlier step of a run": 2}


def test_a_history_gives_its_last_entry(bring, ask):
    runs = [{"config": {"lr": 0.1}, "log": [{"loss": 2}, {"loss": 1}], "curve": [4, 3]}]
    bring(json.dumps(runs), "runs.json", lr="config.lr", loss="log.loss")
    bring(json.dumps(runs), "runs.json", lr="config.lr", loss="curve")
    assert ask("SELECT loss FROM trials ORDER BY loss") == [(1,), (3,)]


def test_scores_keep_their_units_and_take_the_setting_that_the_other_seeds_choose(bring, ask):
    scores = {
        (0.01, 0): [0.5, 0.5, 0.99],
        (0.01, 0.9): [0.6] * 3,
        (0.1, 0): [0.9] * 3,
        (1, 0): [0.88] * 3,
    }
    rows = [f"{lr},{b},{i},{it}" for (lr, b), own in scores.items() for i, it in enumerate(own)]
    bring("\n".join(["lr,beta,seed,loss", *rows]), seed="seed", best_over="beta", maximize=True)
    # The lucky 0.99 leads the first two seeds to beta 0, where they score 0.5.
    assert ask("SELECT loss FROM points") == [(0.5,), (0.9,), (0.88,)]
    sql = "SELECT best_lr, best_loss, basin_high, basin_high_open, learned FROM sensitivity"
    assert ask(sql) == [(0.1, 0.9, 1, True, None)]
    assert ask("SELECT basin_high_open, learned FROM sensitivity", target=0.89) == [(False, True)]
    assert ask("SELECT count(*) FROM trials WHERE beta > 0") == [(3,)]


def test_random_lrs_are_binned_and_the_report_says_so(bring, ask, tmp_path):
    rng = random.Random(0)
    drawn = {float(f"{10 ** rng.uniform(-5, -1):.2e}") for _ in range(70)}
    bring("lr,loss\n" + "\n".join(f"{lr},{1 + (math.log10(lr) + 3) ** 2}" for lr in drawn))
    [(lrs, best)] = ask("SELECT lrs, best_lr FROM sensitivity")
    assert (lrs, best) == (9, pytest.approx(1e-3, rel=0.3))
    assert "binned" in explorer.report(tmp_path / "store", tmp_path / "page.html").read_text(
        "utf-8"
    )


def test_a_tune_folder_is_read_from_its_json_alone(tmp_path, ask):
    for name, lr, losses in (
        ("a", 0.1, [3, 1]),
        ("b", 0.2, [math.nan]),
        ("c", 0.3, [3]),
        ("d", 0.4, [3]),
    ):
        (trial := tmp_path / "tune" / name).mkdir(parents=True)
        reports = (
            json.dumps({"config": {"lr": lr}, "loss": loss, "training_iteration": step}) + "\n"
            for step, loss in enumerate(losses, 1)
        )
        (trial / "result.json").write_text("".join(reports))
        (trial / "params.pkl").write_bytes(b"not a pickle")
    (trial / "error.txt").write_text("Traceback")
    store = tmp_path / "store"
    result = explorer.import_results(tmp_path / "tune", store=store, lr="config.lr", loss="loss")
    assert result.skipped == {"crashed": 1, "pruned": 1}
    assert ask("SELECT status, loss FROM trials ORDER BY lr") == [
        ("completed", 1),
        ("diverged", None),
        ("failed", None),
    ]


def test_export_gives_optuna_every_trial_once_and_import_reads_them_back(bring, tmp_path):
    bring(CLEAN, **FLAGS)
    url = f"sqlite:///{tmp_path}/studies.db"
    assert explorer.export_optuna(tmp_path / "store", url)["added"].to_list() == [18, 18]
    assert explorer.export_optuna(tmp_path / "store", url)["added"].to_list() == [0, 0]
    name = optuna.get_all_study_names(url)[0]
    study = optuna.load_study(study_name=name, storage=url)
    assert (study.best_params, study.best_value) == ({"lr": 1e-3, "memory": 64}, 1.314)
    flags = {"lr": "lr", "memory": "memory", "seed": "user_attrs.seed", "study": name}
    back = explorer.import_results(url, store=tmp_path / "back", **flags)
    assert (back.trials, back.diverged, back.curves) == (18, 6, 2)


@pytest.mark.slow
def test_odd_names_stay_text_on_the_command_line(tmp_path):
    column, label = 'a.b[0] "c" <i>', "=SUM(1)'; DROP <b>"
    pl.DataFrame({"lr": [0.1], "val/loss": [1.0], column: [label]}).write_csv(tmp_path / "odd.csv")
    flags = "--store", "store", "--lr", "lr", "--loss", "val/loss", "--by", column
    assert "1 added" in run(tmp_path, "import", "odd.csv", *flags).stdout
    quoted = '"' + column.replace('"', '""') + '"'
    result = run(tmp_path, "query", "store", f"SELECT {quoted} FROM sensitivity", "--format", "csv")
    assert result.stdout.splitlines() == [quoted, f"'{label}"]


def test_a_run_that_crashed_after_logging_is_no_result(bring):
    rows = "1,1,3,running\n1,2,2,finished\n2,1,3,running\n2,2,,FAILED (oom)"
    result = bring(f"lr,step,loss,run.status\n{rows}", step="step")
    assert (result.trials, result.skipped) == (1, {"crashed": 2, "earlier step of a run": 1})


def test_lists_of_runs_are_found_under_names_and_none_is_lost(bring):
    runs = [{"lr": lr, "loss": 1} for lr in (1, 2)]
    assert bring(json.dumps({"adam": runs, "sgd": runs}), "lists.json", by="key").trials == 4
    named = json.dumps({"a": runs[0], "b": {"error": "oom"}, "c": None})
    assert bring(named, "named.json").skipped == {"no lr": 2}


def test_a_file_that_has_grown_adds_only_its_new_rows(bring):
    rng, first = random.Random(0), "lr,loss,seed,Decay\n0.1,1,0,0\n0.2,1,0,0.5\n"
    more = "".join(f"{rng.random()},1,again,auto\n" for _ in range(30))
    bring(first, seed="seed", by="Decay")
    assert bring(first + more, loss="LOSS", seed="seed", by="decay").added == 30


def test_empty_losses_can_be_divergences(bring):
    assert "--empty-diverged" in bring("lr,loss\n1,1\n2,").notes[0]
    assert bring("lr,loss\n1,1\n2,", empty_diverged=True).diverged == 1


def test_names_that_look_the_same_are_one_curve(bring):
    rows = "plain adam,1,1\nplain\u00a0adam,2,1\nplain  adam\u200b,3,1"
    assert bring(f"method,lr,loss\n{rows}", by="method").curves == 1
    assert "only in case" in bring("m,lr,loss\nAdam,1,1\nadam,2,1", by="m", name="b").notes[0]


def test_a_workbook_with_a_title_merged_cells_and_other_sheets(bring, ask, tmp_path):
    def book(*names):
        with xlsxwriter.Workbook(tmp_path / "made.xlsx") as made:
            made.add_worksheet("Notes").write("A1", "Nothing here")
            for sheet in map(made.add_worksheet, names):
                sheet.write("B1", "Our sweep")
                sheet.write_row("B3", ["opt", "LR", "loss"])
                sheet.merge_range("B4:B6", "adam")
                sheet.write_column("C4", [3.162277e-10, "0,01", 0.1])
                sheet.write_column(
                    "D4", [2.512, 0.25, "NaN"], made.add_format({"num_format": "0%"})
                )
        return (tmp_path / "made.xlsx").read_bytes()

    with pytest.raises(explorer.InputError, match=r"--sheet.*March, April"):
        bring(book("March", "April"), "runs.xlsx")
    assert bring(book("March"), "runs.xlsx", by="opt").diverged == 1
    assert bring(book("March", "April"), "runs.xlsx", by="opt", sheet="April").added == 0
    assert ask("SELECT opt, lr, loss FROM trials ORDER BY lr") == [
        ("adam", *it) for it in ((3.162277e-10, 2.512), (0.01, 0.25), (0.1, None))
    ]


@pytest.mark.parametrize("last", ["Total,10,8", ",10,8", "Mean,2.5,2"])
def test_a_row_of_totals_is_no_run(bring, last):
    result = bring(f"opt,lr,loss\na,1,2\na,2,2\na,3,2\na,4,2\n{last}", by="opt")
    assert (result.trials, result.skipped) == (4, {"a row of totals": 1})
