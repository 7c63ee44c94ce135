"""A section's laws as sentences and as a table."""

from operator import itemgetter

from explorer.reports import formats
from explorer.reports.figures.laws import colours, methods_of, option_name, quantity_name
from explorer.reports.measure_tables import Group, Table
from explorer.reports.phrases import FORMULA, RAISED, listed, marked
from explorer.reports.sections import Row, Section, grouped


def law_sentences(section: Section) -> list[str]:
    """The laws of the method with the best tuned loss, and their check."""
    methods = methods_of(section)
    leaders = (section.law_of(curve) for _, curve in section.contenders)
    key = next(filter(None, [*leaders, *methods]), "")
    own = (law for law in section.laws if law["landscape_id"] == key)
    quantities = grouped(own, itemgetter("quantity"))
    if not (of_lr := quantities.get("lr")):
        return []
    if notes := [law["note"] for law in of_lr if law["note"]]:
        return notes[:1]
    laws = [
        f"the {quantity_name(quantity)} follows {_formula(rows)}"
        for quantity, rows in quantities.items()
        if quantity != "edge_lr" and rows[0]["coefficient"] is not None
    ]
    subject = f"For {marked(methods[key])}, t" if len(methods) > 1 else "T"
    batch = "was retuned" if of_lr[0]["batch_retuned"] else "was not retuned"
    sentences = [f"{subject}{listed(laws)[1:]}. The batch size {batch} at each size."]
    if checks := [
        f"{formats.number(law['holdout_regret'], 2)} at {_axis(law)} "
        + section.setting(law["holdout_at"])
        for law in of_lr
        if law["holdout_regret"] is not None
    ]:
        sentences.append(
            f"Fitted without the largest value of an axis, its advice gives up a {section.noun} of "
            f"{listed(checks)}."
        )
    return sentences


def law_table(section: Section) -> Table:
    def cells(law: Row) -> list[tuple[str, str]]:
        others = (
            f"{law[f'{kind}_curves']} {kind}" for kind in ("bound", "wild") if law[f"{kind}_curves"]
        )
        return [
            (section.in_own_words(quantity_name(law["quantity"])), ""),
            (
                _axis(law),
                " to ".join(section.setting(law[f"axis_{end}"]) for end in ("min", "max")),
            ),
            (formats.fixed(law["exponent"]), formats.bounds(law, "exponent", formats.fixed)),
            (str(law["fitted_curves"]), ", ".join(others)),
            (formats.fixed(law["scatter"]), ""),
            (formats.number(law["holdout_regret"], 2), ""),
        ]

    rows = grouped(section.laws, itemgetter("landscape_id"))
    groups = [
        Group(method, colour, list(map(cells, sorted(rows[key], key=_order))))
        for (key, method), colour in zip(methods_of(section).items(), colours(section), strict=True)
    ]
    headings = ["optimum", "axis", "exponent", "points", "scatter (decades)", "held-out regret"]
    return Table(headings, groups, "method")


def _order(law: Row) -> tuple[bool, bool, str]:
    return law["quantity"] != "lr", law["quantity"] == "edge_lr", law["quantity"]


def _axis(law: Row) -> str:
    return option_name(law["axis"])


def _formula(rows: list[Row]) -> str:
    powers = (f"{_axis(law)}{RAISED}{formats.fixed(law['exponent'], 3)}{RAISED}" for law in rows)
    return FORMULA + " · ".join([formats.number(rows[0]["coefficient"]), *powers]) + FORMULA
