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
from explorer.training.pack import Pack

_LR, _STEPS = 0.01, 3
# A smaller step could be the same at two lrs by rounding alone.
_SMALLEST_STEP = 1e-5


def check_optimizer(curve: Curve, files: Mapping[str, bytes]) -> None:
    """Take a few steps twice, with one thing changed. Raise `InputError` if that moves nothing."""
    optimizer, training = curve.optimizer, curve.training
    assert isinstance(optimizer, CustomOptimizer)
    factors = [optimizer.option(name) for name in (*ROLE_LR_FACTORS, "recurrent_lr_factor")]
    if training.schedule != "constant" or training.warmup > 1 or set(factors) != {1}:
        whole, halved = (_last_step(curve, files, factor) for factor in (1.0, 0.5))
        if any(
            step.abs().max() > _SMALLEST_STEP and torch.equal(step, halved[name])
            for name, step in whole.items()
        ):
            raise InputError(
                f"{optimizer.name} takes the same step when its groups' lr is halved, so it would "
                'ignore the schedule and the lr factors. Read `group["lr"]` at each step, not a '
                "copy such as `self.lr`. If it sets its own lr, sweep it with `schedule: constant` "
                "and `warmup: 0`."
            )
    named = {*optimizer.option_names(), *optimizer.settable(optimizer.user_code)}
    for name, span in curve.study.ranges if curve.study else ():
        if name not in named and optimizer.user_code.passed_on is None:
            ends = span.choices or (span.min, span.max)
            first, last = (_last_step(curve.tuned_to({name: ends[at]}), files) for at in (0, -1))
            if all(torch.equal(step, last[key]) for key, step in first.items()):
                raise InputError(
                    f"{optimizer.name} takes {name} through **kwargs, and takes the same steps at "
                    f"{ends[0]} and at {ends[-1]}, so tuning it would do nothing. Pass it on, or "
                    "name the arguments that it does take in the place of **kwargs."
                )


def _last_step(curve: Curve, files: Mapping[str, bytes], factor: float = 1.0) -> dict[str, Tensor]:
    """How far each tensor moves in the last of a few steps, whose lr is multiplied by `factor`."""
    brief = {"steps": _STEPS, "warmup": 0, "schedule": "constant", "batch_size": 3}
    curve = replace(curve, training=curve.training.with_options(brief))
    pack = Pack([Trial(curve, _LR, 0)], files, Kernels(), torch.device("cpu"))
    *earlier, last = pack.feed.block(0)
    for batch in earlier:
        pack.step(batch)
    before = pack.learner.parameters
    pack.step(last | {"lr_factor": factor * last["lr_factor"]})
    return dict(pack.network.layout.unpack(pack.learner.parameters - before))
