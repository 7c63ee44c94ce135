"""The cell compiler: from one step of a recurrence in PyTorch to compiled loops over time.

`tracing` gets torch's graph of the step and its gradient. `lowering` makes that arithmetic on one
sequence's elements, and `pieces` a `Program` with no slices or joins. Each device's `cell_source`
writes loops for it, which `cell.TracedCell` runs after checking them against the step itself.
"""
