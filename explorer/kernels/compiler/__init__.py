"""The cell compiler: from one step of a recurrence in PyTorch to compiled loops over time.

step → `tracing` (torch's graph of it and its gradient) → `lowering` (arithmetic on one sequence's
elements) → `pieces` (a `Program` with no slices or joins) → `cpu.cell_source` or `cuda.cell_source`.
`cell.TracedCell` runs the result, after checking it against the step itself.
"""
