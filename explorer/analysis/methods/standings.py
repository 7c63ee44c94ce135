"""The table `verdicts` from one method's side: wider, narrower, equal or open against each."""

from collections.abc import Callable, Iterator

import polars as pl

from explorer.analysis.methods.comparison import UNKNOWN
from explorer.analysis.methods.verdicts import from_both_sides
from explorer.analysis.stats.sequential import A_WIDER, B_WIDER, EQUAL, MARGIN
from explorer.analysis.trials.labels import axis_name
from explorer.text.words import counted, joined

WORDS = {A_WIDER: "wider", B_WIDER: "narrower", EQUAL: "equal"}
_PHRASES = {
    "wider": "wider than",
    "narrower": "narrower than",
    "equal": f"within {MARGIN} decades of",
    "open": "not clearly different from",
}
_MOST_NAMED = 3


def standings(verdicts: pl.DataFrame, sensitivity: pl.DataFrame) -> pl.DataFrame:
    """A row for each pair, with `a` as the `method` and `b` as its `rival`."""
    compared = pl.concat([verdicts["curve_id_a"], verdicts["curve_id_b"]]).implode()
    is_alike = pl.struct("optimizer_label", "training_label").n_unique() == 1
    facts = sensitivity.filter(pl.col("curve_id").is_in(compared)).select(
        "curve_id",
        label=pl.when(is_alike).then("architecture_label").otherwise("method_label"),
        lr=pl.when(pl.col("basin_low").is_not_null()).then("best_lr"),
        accuracy="best_accuracy",
        loss="best_loss",
        parameters="parameters",
        state_size="state_size",
    )
    leading = ["task", "memory", "method", "rival"]
    return (
        verdicts.select(
            task="task_label",
            memory="memory",
            verdict=pl.col("verdict").replace_strict(WORDS, default="open"),
            width="width_a",
            rival_width="width_b",
            **{
                column: column
                for column in ("difference", "difference_lower", "difference_upper", "seeds")
            },
            **{column: column for column in ("seeds_to_settle", "obstacle", "unmatched")},
            curve_id="curve_id_a",
            rival_curve_id="curve_id_b",
        )
        .join(facts, on="curve_id", maintain_order="left")
        .join(
            facts.select(pl.all().name.prefix("rival_")), on="rival_curve_id", maintain_order="left"
        )
        .drop("curve_id", "rival_curve_id")
        .rename({"label": "method", "rival_label": "rival"})
        .select(*leading, pl.exclude(leading))
    )


def leader_sentence(verdicts: pl.DataFrame, axis: str) -> str:
    """How the widest method of one task fares at the longest memory at which any method learned."""
    rows = from_both_sides(verdicts).filter(pl.col("width_a") > 0, pl.col("verdict") != UNKNOWN)
    if rows.is_empty():
        return ""
    for column in dict.fromkeys(["memory", axis]):
        rows = rows.filter(pl.col(column).eq_missing(pl.col(column).max()))
    # Comparisons end at different looks, so a method's width is taken from its last one.
    latest = rows.sort("seeds").unique("curve_id_a", keep="last", maintain_order=True)
    leader = latest.sort("width_a", "method_label_a", descending=[True, False]).row(0, named=True)
    axes = [column for column in dict.fromkeys(["memory", axis]) if leader[column] is not None]
    at = " and ".join(f"{axis_name([], axis)} {leader[axis]:g}" for axis in axes)
    place = f"At {at}, the" if at else "The"
    standing = against_rivals(verdicts, leader["curve_id_a"])
    return f"{place} basin of {leader['method_label_a']} is {standing}."


def against_rivals(verdicts: pl.DataFrame, curve_id: str, name: Callable[[str], str] = str) -> str:
    """Return "wider than a and b; within 0.3 decades of c", or "" if no test has been made."""
    own = from_both_sides(verdicts).filter(curve_id_a=curve_id).sort("difference")
    tested = own.filter(pl.col("verdict") != UNKNOWN)
    words = tested["verdict"].replace_strict(WORDS, default="open")
    parts = []
    for word, phrase in _PHRASES.items():
        rivals = [name(rival) for rival in tested["method_label_b"].filter(words == word)]
        if len(rivals) > _MOST_NAMED:
            rivals = [f"{'all ' * (len(rivals) == own.height)}{len(rivals)} others"]
        if rivals:
            parts.append(f"{phrase} {joined(rivals)}")
    return "; ".join(parts)


def open_cautions(verdicts: pl.DataFrame) -> Iterator[str]:
    """Say how many comparisons are open, for each reason, and what would settle them."""
    is_open = ~pl.col("verdict").is_in(list(WORDS)) & pl.col("seeds").is_not_null()
    for (obstacle,), rows in verdicts.filter(is_open).group_by("obstacle", maintain_order=True):
        count = f"{rows.height:,} of {counted(verdicts.height, 'comparison')}"
        start = f"{count} {'is' if rows.height == 1 else 'are'} open"
        if obstacle:
            yield f"{start} because {obstacle}, so seeds cannot help. Add lrs, or `refine: true`."
        else:
            yield (
                f"{start} after up to {max(rows['seeds']):,} seeds. The table `verdicts` has the "
                "seeds that would likely settle each."
            )
