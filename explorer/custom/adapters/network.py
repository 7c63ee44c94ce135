"""The network around a user's modules: a whole model, or a mixer or a cell in each block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from explorer.catalog import Architecture
from explorer.custom.adapters.mixer import MixerLayer
from explorer.custom.adapters.module import Context, ModuleLayer
from explorer.custom.code.options import Custom, own_parts
from explorer.custom.code.tracebacks import showing_user_errors
from explorer.errors import InputError, NotPackable
from explorer.kernels import Kernels
from explorer.models import mup
from explorer.models.call import Call
from explorer.models.layer import Weights
from explorer.models.module import Trained
from explorer.models.network import Footprint, Network, PackInfo, Peaks, Widths, path_of, sized
from explorer.models.parameters import as_reals, shaped_like
from explorer.models.stacking import Block, stack
from explorer.tasks import Task
from explorer.tasks.streams import stream
from explorer.training.seeding import seeded
from explorer.training.shared_state import observed, undone
from explorer.training.state import restored

# A class may refuse some widths, so that this many in a row are tried for `parameters`.
_WIDTHS_TRIED = 128

_sized: dict[object, Architecture] = {}
_widths: dict[object, Widths] = {}


class ModuleProfile(NamedTuple):
    # Why the module's trials must run one after another, or None if they can be packed.
    obstacle: str | None
    footprint: Footprint


def _unchecked() -> ModuleProfile:
    return ModuleProfile("it has not been checked", Footprint(0, 0, 0, True, 0))


class ModuleNetwork(Network):
    """One trial, which trains on real torch parameters: the modules' own, and the blocks'.

    `profile` is called only when it is needed, since it runs other copies of the modules.
    """

    holds_weights = True

    def __init__(
        self,
        task: Task,
        info: PackInfo,
        profile: Callable[[], ModuleProfile] = _unchecked,
        options: Architecture | None = None,
    ) -> None:
        self._profile = profile
        options = options or _with_hidden(task, info)
        self._info, self._steps, is_packed = info, 0, not self.holds_weights
        context = Context(info, task.length, is_packed, lambda: is_packed or not profile().obstacle)
        ends, self._is_whole = (task.input_size, task.output_size), not options.has_roles
        symbols = task.symbolic, task.first_answer

        def context_of(layer: Architecture, index: int) -> tuple[Context, ...]:
            return (context._replace(layer_idx=index),) * isinstance(layer, Custom)

        def blocks_at(hidden: int, seed: int) -> list[Block]:
            with seeded(stream(seed, "weights"), info.device), observed(own_parts(options)):
                if self._is_whole:
                    return [Block("model", {"": options.implementation()(options, *ends, context)})]
                return stack(options.built_at(hidden), *ends, *symbols, context_of)

        def blocks_aside(hidden: int, seed: int) -> list[Block]:
            with undone(info.curve.own_parts, info.files):
                return blocks_at(hidden, seed)

        widths = None
        if options.has_roles and (options.is_mup or info.needs_roles):
            widths = _widths_of(options, (*ends, info.curve.memory), blocks_aside)
        super().__init__(options, blocks_at(options.hidden, info.seed), widths)
        self.own = {
            name: layer for name, layer in self.layers.items() if isinstance(layer, ModuleLayer)
        }
        self.modules = nn.ModuleList(layer.module for layer in self.own.values())
        if not self.layout.size:
            raise InputError(
                f"{options.name} has nothing to train. Keep its weights in torch.nn.Parameter, and "
                "its layers in attributes or a torch.nn.ModuleList."
            )
        if self.first.takes_ids and not task.symbolic:
            raise InputError(
                f"{options.name} sets takes_ids, but this task's inputs are floats. Use a task of "
                "symbols, or a model that takes floats."
            )
        self._trained = {
            path_of(prefix, name): parameter
            for prefix, layer in self.own.items()
            for name, parameter in layer.trained.items()
        }
        for name, parameter in self._trained.items():
            if (factor := self.initial_factors.pop(name, 1)) != 1:
                parameter.detach().mul_(factor)
        self._constants: Weights = {}
        if not self._is_whole:
            rows = self.initialize(info.seed)
            trained, frozen = (torch.from_numpy(row).float().to(info.device) for row in rows)
            self._trained = super().trial_parameters(trained) | self._trained
            self._constants = self.frozen.unpack(frozen[None])

    def initialize(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if seed != self._info.seed:
            raise NotPackable("a module is built for one seed")
        return super().initialize(seed)

    def trial_parameters(self, row: Tensor) -> dict[str, nn.Parameter]:
        return self._trained

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        self._steps += call.training
        probing = nullcontext() if call.trace is None else _as_probes_need()
        with self._seeded(self._steps * call.training), probing:
            own = weights or {name: tensor[None] for name, tensor in self._trained.items()}
            return super().__call__({**self._constants, **own}, inputs, call)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation leaves no trace in the modules, so how often it happens changes nothing."""
        with restored(self.modules):
            self.modules.eval()
            yield
            for layer in self.own.values():
                layer.start_training()

    def as_module(self, weights: Weights, call: Call) -> nn.Module:
        if self._is_whole:
            return self.modules[0].eval()
        return Trained(
            self, weights, call, {n: layer.module for n, layer in self.own.items()}
        ).eval()

    def constrain(self, weights: Weights) -> None:
        for prefix, layer in self.layers.items():
            if prefix not in self.own:
                layer.constrain(self._weights_of(weights, prefix))

    def state_size(self, length: int) -> int | None:
        return None if self._is_whole else super().state_size(length)

    def own_convolution(self, length: int) -> int:
        mixers = [layer for layer in self.own.values() if isinstance(layer, MixerLayer)]
        return max((mixer.own_convolution(length) for mixer in mixers), default=0)

    def footprint(self, length: int) -> Footprint:
        return self._profile().footprint

    def peaks(self, length: int, keep: int, is_gpu: bool) -> Peaks:
        """Only what the backward pass keeps has been measured. Its gradients are as many."""
        saved = self.footprint(length).activations
        return Peaks((2 + is_gpu) * saved, saved / (2 - is_gpu))

    def multiplications(self, length: int, keep: int) -> float:
        is_plain = self._is_whole or not (self.first.takes_ids or self.has_logits)
        return length * self.layout.size if is_plain else super().multiplications(length, keep)

    def notes(self) -> list[str]:
        return [
            f"{self.options.name} did not train {name}: the optimizer gets the parameters that "
            "require a gradient when the module is built, and this was not one of them."
            for name in [name for layer in self.own.values() for name in layer.untrained()][:1]
        ]

    def check_probes(self, inputs: Tensor) -> None:
        """A weight that a module does not reach as an attribute cannot be replaced."""
        weights = {
            name: as_reals(tensor.detach())[None].double() for name, tensor in self._trained.items()
        }
        call = Call(Kernels(), inputs.shape[1], trace={}, outputs="some")
        weights = {name: values.requires_grad_() for name, values in weights.items()}
        outputs = self(weights, inputs[:1], call)
        found = torch.autograd.grad(outputs.sum(), [*self._trained.values()], allow_unused=True)
        if any(gradient is not None for gradient in found):
            raise ValueError(
                f"{self.options.name} does not read all of its weights from its attributes"
            )

    def _seeded(self, step: int) -> AbstractContextManager[None]:
        return seeded(stream(self._info.seed, "module", step), self._info.device)


class PackedNetwork(ModuleNetwork):
    """The trials of one seed. Each sees the random numbers that it would see alone."""

    holds_weights = False

    def trial_parameters(self, row: Tensor) -> dict[str, nn.Parameter]:
        weights = self.layout.unpack(row[None])
        own = {}
        for name, original in self._trained.items():
            own[name] = nn.Parameter(shaped_like(original, weights[name])[0].clone())
            vars(own[name]).update(vars(original))  # a user's optimizer may read its marks
        return own

    def gradients(self, loss: Tensor, leaves: Sequence[Tensor]) -> Sequence[Tensor]:
        found = torch.autograd.grad(loss, leaves, torch.ones_like(loss), allow_unused=True)
        if any(gradient is None for gradient in found):
            raise NotPackable("it leaves a parameter unused, which an optimizer must then skip")
        return found

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        yield

    def check_probes(self, inputs: Tensor) -> None:
        pass


@contextmanager
def _as_probes_need() -> Iterator[None]:
    """Tensors that a module makes are float64, and its attention has a second derivative."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.set_default_dtype(usual)


def _widths_of(
    options: Architecture, problem: object, blocks_at: Callable[[int, int], list[Block]]
) -> Widths:
    if (key := (options, problem)) not in _widths:
        narrow = options.base_hidden if options.is_mup else options.hidden
        with showing_user_errors(
            f"muP and the lr factors need to know which axes of {options.name} grow, but it cannot "
            f"be built alike at hidden {narrow} and {mup.WIDER * narrow}"
        ):
            _widths[key] = Widths.of(options, blocks_at, mup.WIDER)
    return _widths[key]


def _with_hidden(task: Task, info: PackInfo) -> Architecture:
    """The architecture, with `parameters` replaced by a width that the class can run at."""
    curve = info.curve
    on_cpu, plain = PackInfo(curve, info.files), {"parametrization": "standard"}

    def measure(options: Architecture) -> tuple[int, int]:
        errors = []
        for hidden in range(options.hidden, options.hidden + _WIDTHS_TRIED):
            try:
                with undone(curve.own_parts, info.files), torch.no_grad():
                    tried = options.with_options(plain | {"hidden": hidden})
                    network = ModuleNetwork(task, on_cpu, options=tried)
                    inputs = torch.zeros(1, task.length, 2, dtype=torch.int64)
                    if not network.first.takes_ids:
                        inputs = torch.zeros(*inputs.shape, task.input_size)
                    network({}, inputs, Call(Kernels(), 1))
                return hidden, network.layout.size
            except Exception as error:
                errors.append(error)
        # A power of two is the width least likely to be the cause.
        raise errors[-options.hidden % 64]

    if (key := (curve.architecture, curve.task, curve.memory)) not in _sized:
        _sized[key] = sized(curve.architecture, measure)
    return _sized[key]
