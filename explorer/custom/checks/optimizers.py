"""Whether a user's optimizer responds to what a sweep changes. If not, its rivals gain unfairly."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from explorer.catalog.optimizers import ROLE_LR_FACTORS
from explorer.custom.code.options import CustomOptimizer
from explorer.errors import InputError
from explorer.kernels import Kernels
from explorer.space import Curve, Trial
from explorer.training.feed import BLOCK
from explorer.training.pack import Pack

_LR, _LOWERED = 0.01, 1e-5
# An lr that is so much lower must take away at least this share of the movement.
_RESPONSE = 0.7
# Less movement than this could be rounding alone.
_SMALLEST_STEP = 1e-5


def check_optimizer(curve: Curve, files: Mapping[str, bytes]) -> None:
    """Take a few steps twice, with one thing changed. Raise `InputError` if that moves nothing."""
    optimizer, training = curve.optimizer, curve.training
    assert isinstance(optimizer, CustomOptimizer)
    factors = [optimizer.option(name) for name in (*ROLE_LR_FACTORS, "recurrent_lr_factor")]
    if training.schedule != "constant" or training.warmup > 1 or set(factors) != {1}:
        usual, low = _movement(curve, files), _movement(curve, files, lr=_LOWERED * _LR)
        lowered = _movement(curve, files, factor=_LOWERED)
        if any(
            (lowered[name] - low[name]).norm() > (1 - _RESPONSE) * gap
            and lowered[name].norm() > (1 - _RESPONSE) * usual[name].norm()
            for name in usual
            if (gap := (usual[name] - low[name]).norm()) > _SMALLEST_STEP
        ):
            raise InputError(
                f"{optimizer.name} keeps its pace when its groups' lr is lowered, so it would "
                'ignore the schedule and the lr factors. Read `group["lr"]` at each step, not a '
                "copy such as `self.lr`. If it sets its own lr, sweep it with `schedule: constant` "
                "and `warmup: 0`."
            )
    named = {*optimizer.option_names(), *optimizer.settable(optimizer.user_code)}
    for name, span in curve.study.ranges if curve.study else ():
        if name not in named:
            ends = span.choices or (span.min, span.max)
            first, last = (_movement(curve.tuned_to({name: ends[at]}), files) for at in (0, -1))
            if all(torch.equal(step, last[key]) for key, step in first.items()):
                raise InputError(
                    f"{optimizer.name} takes {name} through **kwargs, and takes the same steps at "
                    f"{ends[0]} and at {ends[-1]}, so tuning it would do nothing. Pass it on, or "
                    "name the arguments that it does take in the place of **kwargs."
                )


def _movement(
    curve: Curve, files: Mapping[str, bytes], lr: float = _LR, factor: float = 1.0
) -> dict[str, Tensor]:
    """How far each tensor moves in the later half of a few steps.

    `factor` is the schedule's, from the second step on.
    """
    brief = {"steps": BLOCK, "warmup": 0, "schedule": "constant", "batch_size": 3}
    curve = replace(curve, training=curve.training.with_options(brief))
    pack, places = Pack([Trial(curve, lr, 0)], files, Kernels(), torch.device("cpu")), []
    for index, batch in enumerate(pack.feed.block(0)):
        pack.step(batch | {"lr_factor": torch.tensor(factor if index else 1.0)})
        places += [pack.learner.parameters] if index in (BLOCK // 2 - 1, BLOCK - 1) else []
    return dict(pack.network.layout.unpack(places[1] - places[0]))
