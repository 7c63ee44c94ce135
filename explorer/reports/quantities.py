"""The probes' quantities that a report draws, grouped under topics."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Quantity:
    # The quantity's name in the table `probe_curves`, which is also its chart's name.
    name: str
    title: str
    # What each line stands for. Unless this is "method", each method gets its own panel.
    lines: Literal["method", "part", "curve", "edge"]
    # The x axis's title, if the quantity is drawn against its `position` and not against memory.
    along: str | None = None
    is_log: bool = True


@dataclass(frozen=True)
class Topic:
    heading: str
    note: str
    quantities: list[Quantity]


TOPICS = [
    Topic(
        "Second moments",
        "The mean square of each layer’s state, of each tensor’s gradient, and of the state’s "
        "derivative with respect to each recurrent tensor. If these grow with memory, smaller and "
        "smaller weight updates change the state just as much. This is the curse of memory.",
        [
            Quantity("state", "state, E|h|²", "part"),
            Quantity("gradient", "gradient, E[g²]", "part"),
            Quantity("state_sensitivity", "state sensitivity, E|∂h/∂θ|²", "part"),
        ],
    ),
    Topic(
        "Gradient scale coefficient",
        "The relative change in the last output for a relative change in an earlier input, or in "
        "a block’s input. Gradients vanish where it falls with distance, and explode where it "
        "rises.",
        [
            Quantity("gsc_time", "GSC through time", "curve", along="lag (steps)"),
            Quantity("gsc_depth", "GSC through depth", "curve", along="blocks from the output"),
        ],
    ),
    Topic(
        "Effective depth",
        "The input gradient of a residual stack is split by how many branches each path crosses. "
        "The effective depth is the most branches whose paths still hold 1% of the summed norms.",
        [Quantity("effective_depth", "effective depth", "method", is_log=False)],
    ),
    Topic(
        "Sharpness",
        "Sharpness is the Hessian’s largest eigenvalue. It predicts that plain SGD is stable up to "
        "lr = 2/sharpness, which is drawn in colour beside the measured edge. With momentum, "
        "clipping or another optimizer, the two need not match.",
        [
            Quantity("sharpness", "sharpness", "method"),
            Quantity("predicted_edge", "edge lr", "edge"),
        ],
    ),
    Topic(
        "Updates",
        "The relative update is the size of the optimizer’s next step over the size of the tensor. "
        "Deep relative trust compounds these ratios over all weight matrices. Adam’s effective lr "
        "is the step that it would take for a gradient of ones.",
        [
            Quantity("relative_update", "relative update, ‖ΔW‖/‖W‖", "part"),
            Quantity("trust", "deep relative trust", "method"),
            Quantity("effective_lr", "Adam’s effective lr", "part"),
        ],
    ),
    Topic(
        "Coordinate check",
        "The mean size of each block’s output and of each state after three steps, and of its "
        "change in those steps. A method keeps the best lr of its first curve throughout. Against "
        "width, muP should keep every line from growing; a line that starts large may fall.",
        [
            Quantity("coordinates", "mean |x| after 3 steps", "part"),
            Quantity("coordinates_change", "mean |Δx| over 3 steps", "part"),
        ],
    ),
]
BY_PART = [own.name for topic in TOPICS for own in topic.quantities if own.lines == "part"]
