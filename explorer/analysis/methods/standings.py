"""The verdicts from one method's side, as a table and as sentences."""

from collections.abc import Callable

import polars as pl

from explorer.analysis.methods.comparison import (
    NO_RESULT,
    UNCLEAR,
    UNKNOWN,
    VERDICTS,
    from_both_sides,
)
from explorer.analysis.stats.differences import LOSS_MARGIN, WIDTH_MARGIN
from explorer.analysis.stats.intervals import with_bounds
from explorer.text.words import joined

# For each measure, what each of `VERDICTS` says about the method `a`.
_WORDS = {"best_loss": ("better", "worse", "equal"), "basin_width": ("wider", "narrower", "equal")}
_MARGINS = {"best_loss": f"{LOSS_MARGIN:.0%}", "basin_width": f"{WIDTH_MARGIN} decades"}
_MOST_NAMED = 3
_PARTS = "architecture_label", "optimizer_label", "training_label"


def _word(name: str, column: str) -> pl.Expr:
    words = dict(zip(VERDICTS[name], _WORDS[name], strict=True)) | {NO_RESULT: NO_RESULT}
    return pl.col(column).replace_strict(words, default="open")


def standings(
    verdicts: pl.DataFrame, sensitivity: pl.DataFrame, speedups: pl.DataFrame | None = None
) -> pl.DataFrame:
    """A row for each pair, with `a` as the `method` and `b` as its `rival`.

    They are named by the one part in which the pairs differ, if there is just one. If that is the
    optimizer, `on` names the architecture.
    """
    sides = [
        verdicts.select(curve_id=f"curve_id_{side}").join(
            sensitivity, on="curve_id", maintain_order="left"
        )
        for side in "ab"
    ]
    differing = [name for name in _PARTS if (sides[0][name] != sides[1][name]).any()]
    label = pl.col(differing[0] if len(differing) == 1 else "method_label")
    is_optimizer = differing == ["optimizer_label"]
    if is_optimizer and all(
        side["optimizer_label"].str.starts_with("tuned ").all() for side in sides
    ):
        label = label.str.strip_prefix("tuned ")
    # The options in brackets may only set it apart from a namesake on another task.
    short = label.str.replace(r" \([^()]*=[^()]*\)$", "")
    facts = (
        pl.concat(sides)
        .unique("curve_id")
        .select(
            "curve_id",
            label=pl.when(label.n_unique().over("task_label", short) == 1)
            .then(short)
            .otherwise(label),
            on=pl.when(is_optimizer).then("architecture_label"),
            steps=pl.col("training_steps")
            if "training_steps" in sensitivity
            else pl.lit(None, pl.Int64),
            lr="advised_lr",
            accuracy="best_accuracy",
            loss="best_loss",
            learned="learned",
            parameters="parameters",
            state_size="state_size",
        )
    )
    gains = [] if speedups is None else [*with_bounds("speedup"), "is_extrapolated"]
    if speedups is not None:
        keys = ["curve_id_a", "method_label_b"]
        verdicts = verdicts.join(
            speedups.select(*keys, *gains), on=keys, how="left", maintain_order="left"
        )
    leading = ["task", "memory", "method", "rival"]
    return (
        verdicts.select(
            task="task_label",
            memory="memory",
            loss_verdict=_word("best_loss", "loss_verdict"),
            **{column: column for column in with_bounds("loss_difference")},
            verdict=_word("basin_width", "verdict"),
            width="width_a",
            rival_width="width_b",
            **{
                column: column
                for column in ("difference", "difference_lower", "difference_upper", "seeds")
            },
            **{column: column for column in ("seeds_to_settle", "obstacle", "unmatched", *gains)},
            curve_id="curve_id_a",
            rival_curve_id="curve_id_b",
        )
        .join(facts, on="curve_id", maintain_order="left")
        .join(
            facts.select(pl.all().name.prefix("rival_")), on="rival_curve_id", maintain_order="left"
        )
        .drop("curve_id", "rival_curve_id", "rival_on", "rival_steps")
        .rename({"label": "method", "rival_label": "rival"})
        .select(*leading, pl.exclude(leading))
    )


def headlines(
    pairs: pl.DataFrame, curves: pl.DataFrame, name: Callable[[str], str] = str
) -> list[str]:
    """A sentence on tuned loss and one on basin width, for the curves of one task and memory.

    `pairs` and `curves` have their rows of the tables `comparison` and `sensitivity`. Of the
    methods that none clearly beats, the best estimate that has a clear lead is named.
    """
    both, sentences = from_both_sides(pairs), []
    is_score = "maximize" in curves.get_column("task_metric_direction", default=pl.Series([""]))
    noun = "score" if is_score else "loss"
    usable = curves.filter(pl.col("completed") > 0).drop_nulls("best_loss")
    orders = {
        "best_loss": usable.sort("best_loss", descending=is_score, maintain_order=True),
        "basin_width": usable.drop_nulls("basin_low").sort(
            -pl.col("basin_width").round(6), maintain_order=True
        ),
    }
    for measure, ordered in orders.items():
        if usable.height < 2 or ordered.is_empty():
            continue
        verdict, (leads, trails, equal) = pl.col(f"{measure}_verdict"), VERDICTS[measure]
        records = both.group_by(curve_id="curve_id_a").agg(
            _is_beaten=(verdict == trails).any(),
            _has_no_lead=(verdict != leads).all(),
        )
        ordered = ordered.join(records, on="curve_id", how="left", maintain_order="left")
        leader = ordered.sort(
            "_is_beaten", "_has_no_lead", nulls_last=True, maintain_order=True
        ).row(0, named=True)
        own = both.filter(curve_id_a=leader["curve_id"]).sort(pl.col(f"{measure}_difference").abs())
        topic = f"tuned {noun}" if measure == "best_loss" else "basin width"
        parts: list[str] = []
        for kind, phrase in (
            (leads, f"{_WORDS[measure][0]} than"),
            (equal, f"within {_MARGINS[measure]} of"),
            (UNCLEAR, "not clearly different from"),
            (UNKNOWN, "untested, for lack of seeds, against"),
        ):
            rivals = [name(rival) for rival in own.filter(verdict == kind)["method_label_b"]]
            if len(rivals) > _MOST_NAMED:
                every = "any of the " if kind == UNCLEAR else "all "
                rivals = [f"{every * (len(rivals) == own.height)}{len(rivals)} others"]
            if rivals and (parts or kind != UNKNOWN):
                parts.append(f"{phrase} {joined(rivals)}")
        if parts:
            sentences.append(f"In {topic}, {name(leader['method_label'])} is {'; '.join(parts)}.")
            best = ordered.row(0, named=True)
            if own.filter(verdict == UNCLEAR, curve_id_b=best["curve_id"]).height:
                sentences[-1] += f" The best estimate is that of {name(best['method_label'])}."
    return sentences
