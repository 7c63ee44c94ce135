"""What the report shows of the probes: a chart for each quantity, under a few topics."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Quantity:
    # Its name in `probe_curves`, and its chart's.
    name: str
    title: str
    # What has a line of its own. Only methods share one plot; the rest get a panel for each method.
    lines: Literal["method", "part", "curve", "edge"]
    # What `position` counts, where it is drawn in place of the landscapes' axis.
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
        "derivative by each recurrent tensor. Growth with memory is the curse of memory: ever "
        "smaller steps move the state as far.",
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
        "This is the highest number that holds 1% of the summed norms.",
        [Quantity("effective_depth", "effective depth", "method", is_log=False)],
    ),
    Topic(
        "Sharpness",
        "Sharpness is the Hessian’s top eigenvalue, and 2/sharpness is the edge that it predicts, "
        "drawn in colour beside the measured one. The prediction is for plain SGD: with momentum, "
        "clipping or another optimizer, the two need not match.",
        [
            Quantity("sharpness", "sharpness", "method"),
            Quantity("predicted_edge", "edge lr", "edge"),
        ],
    ),
    Topic(
        "Updates",
        "The optimizer’s next step relative to each tensor, and deep relative trust, which "
        "compounds those over the matrices. Adam’s effective lr is its step on a gradient of ones.",
        [
            Quantity("relative_update", "relative update, ‖ΔW‖/‖W‖", "part"),
            Quantity("trust", "deep relative trust", "method"),
            Quantity("effective_lr", "Adam’s effective lr", "part"),
        ],
    ),
]
