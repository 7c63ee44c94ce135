"""The tables that follow a method along one axis or several."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from explorer.analysis.curves.tables import CurveTables, keyed
from explorer.analysis.landscapes import fits
from explorer.analysis.landscapes.law_points import by_method, tuned_optima
from explorer.analysis.landscapes.law_tables import laws_table, optima_table
from explorer.analysis.landscapes.laws import Laws
from explorer.analysis.landscapes.prediction import prediction
from explorer.analysis.landscapes.scaling import scaling


class LandscapeTables(CurveTables):
    """Adds the trends, the laws and their predictions."""

    @cached_property
    def scaling(self) -> pl.DataFrame:
        """One row for each landscape."""
        found = self._reported
        values = scaling(found.frame, found.points, found.measures, self.axis)
        return keyed(self._landscapes, values, "landscape_id")

    @cached_property
    def fits(self) -> pl.DataFrame:
        """The lines behind the exponents, with their bands."""
        values = fits.bands(self._reported.frame, self._reported.measures)
        return keyed(self._landscapes, values.rename({"at": self.axis}), "landscape_id")

    @cached_property
    def law_axes(self) -> list[str]:
        """The axis, the memory and every size, as far as they vary."""
        names = dict.fromkeys([*self.sizes, "memory", self.axis])
        curves = self.curves.join(self._reported.frame, on="curve_id", how="semi")
        varied = [
            name
            for name in names
            if name in self.numeric and curves[name].drop_nulls().n_unique() > 1
        ]
        return varied or [self.axis]

    @cached_property
    def laws(self) -> pl.DataFrame:
        """One row for each method, fitted quantity and axis."""
        methods, laws = self._laws
        values = laws_table(laws)
        dropped = [*self.law_axes, *values.columns[1:]]
        return keyed(_landscapes(methods, dropped), values, "landscape_id")

    @cached_property
    def optima(self) -> pl.DataFrame:
        """One row for each point of each law."""
        methods, laws = self._laws
        values = optima_table(laws)
        return keyed(methods.drop(values.columns[1:], strict=False), values, "curve_id")

    def prediction(self, at: Mapping[str, float]) -> pl.DataFrame:
        methods, laws = self._laws_along(list(at), needs_all=True)
        values = prediction(laws, list(at.values()))
        values = values.select(
            "landscape_id",
            *(pl.lit(float(value)).alias(axis) for axis, value in at.items()),
            pl.nth(range(1, values.width)),
        )
        return keyed(_landscapes(methods, values.columns[1:]), values, "landscape_id")

    @cached_property
    def _landscapes(self) -> pl.DataFrame:
        return _landscapes(self._reported_along([self.axis]), [self.axis])

    def _reported_along(self, axes: list[str]) -> pl.DataFrame:
        keys = self.described(resolved=False, axes=axes)
        return keys.join(self._reported.frame, on="curve_id", how="semi", maintain_order="left")

    @cached_property
    def _laws(self) -> tuple[pl.DataFrame, list[tuple[str, Laws]]]:
        return self._laws_along(self.law_axes, needs_all=False)

    def _laws_along(
        self, axes: list[str], needs_all: bool
    ) -> tuple[pl.DataFrame, list[tuple[str, Laws]]]:
        """The curves' keys, with one `landscape_id` for each method, and each method's laws."""
        keys = self._reported_along(axes)
        studies = self.stored_curves.drop_nulls("study_id").filter(pl.col("role") != "tune")
        rounds = self.tuning if studies.height else self.sensitivity.clear()
        tuned = tuned_optima(rounds, studies.select("curve_id", "study_id"), self._studies_of_width)
        return keys, list(by_method(keys, axes, self._reported, tuned, needs_all))


def _landscapes(keys: pl.DataFrame, dropped: list[str]) -> pl.DataFrame:
    return keys.drop("curve_id", *dropped, strict=False).unique("landscape_id", maintain_order=True)
