"""The few ways in which the packer uses HiGHS. Limits count work, never seconds, so that results replay."""

from collections.abc import Sequence

import highspy
import numpy as np

from tonnage.decide.packing.effort import checkpoint
from tonnage.decide.packing.problem import Floats

INFINITY = highspy.kHighsInf
Entries = tuple[Sequence[int], Sequence[float]]  # A column's rows and coefficients.


class Program:
    """Minimises over non-negative columns."""

    def __init__(self, lower: Floats, upper: Floats) -> None:
        checkpoint()
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self._set(output_flag=False, threads=1)
        none = np.zeros(0, dtype=np.int32)
        self._highs.addRows(len(lower), lower, upper, 0, none, none, np.zeros(0))

    def add_columns(
        self, costs: Sequence[float], columns: Sequence[Entries], upper: Floats | None = None
    ) -> None:
        starts = np.cumsum([0, *(len(rows) for rows, _ in columns)], dtype=np.int32)
        rows = np.array([row for rows, _ in columns for row in rows], dtype=np.int32)
        values = np.array([value for _, values in columns for value in values], dtype=np.float64)
        count = len(columns)
        upper = np.full(count, INFINITY) if upper is None else upper
        self._highs.addCols(
            count, np.array(costs), np.zeros(count), upper, len(rows), starts[:-1], rows, values
        )

    def solve(self) -> tuple[Floats, Floats, float]:
        """The columns' values, the rows' duals and the objective."""
        self._set(presolve="off", simplex_strategy=4)  # Primal simplex: new columns leave the basis feasible.
        self._highs.run()
        solution = self._highs.getSolution()
        return np.array(solution.col_value), np.array(solution.row_dual), self._highs.getObjectiveValue()

    @property
    def is_solved(self) -> bool:
        return self._highs.getModelStatus() == highspy.HighsModelStatus.kOptimal

    @property
    def work(self) -> float:
        """The work of the last solve, in the units of `Effort`."""
        highs = self._highs
        return highs.getInfo().simplex_iteration_count * (20 + highs.getNumNz() / 400 + highs.getNumRow() / 2)

    def solve_whole(self, *, gap: float, most_nodes: int) -> tuple[Floats | None, float]:
        """Whole values for the columns, if any were found, and a proven floor under the objective."""
        count = self._highs.getNumCol()
        self._highs.changeColsIntegrality(
            count, np.arange(count, dtype=np.int32), np.ones(count, dtype=np.uint8)
        )
        self._set(mip_rel_gap=gap, mip_abs_gap=0.0, mip_max_nodes=most_nodes, mip_allow_restart=False)
        # These cost more than they find on programs as small as ours.
        for heuristic in ("feasibility_jump", "rins", "rens", "root_reduced_cost"):
            self._highs.setOptionValue(f"mip_heuristic_run_{heuristic}", False)
        self._highs.run()
        solution = self._highs.getSolution()
        values = np.round(solution.col_value) if solution.value_valid else None
        return values, self._highs.getInfo().mip_dual_bound

    def _set(self, **options: bool | int | float | str) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, value)
