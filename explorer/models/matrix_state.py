"""Mixers whose state is a K×V matrix for each head. All run on the kernel `delta_rule`."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad, softplus

from explorer.catalog import mixers
from explorer.kernels.limits import MOST_KEYS
from explorer.kernels.stepwise import Activation, Projection
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, per_unit, step_biases, uniform_matrices
from explorer.models.parameters import matrix, vector


class Gates(NamedTuple):
    """The kernel's a, w and β, each (trial, time, batch, head, size). None is 1, 1 and 0."""

    decay: Tensor | None = None
    write: Tensor | None = None
    erase: Tensor | None = None


class MatrixState(Layer):
    """y = W_o·norm(Sᵀq/√K), where q, k and v are projections of x, and S follows `gates`.

    With `convolution`, each of q, k and v passes through its own filter and a SiLU. The norm is
    RMS over each head, with one gain for all heads.
    """

    needs_encoder = True
    # Whether q, k and v pass through a SiLU even with no convolution.
    always_activates: ClassVar[bool] = False
    # Whether the normalised output is multiplied by SiLU(W_g x).
    has_output_gate: ClassVar[bool] = False
    # Whether all heads have the same q and k.
    shares_keys: ClassVar[bool] = False
    # How many keys and values each head has for a token.
    writes = 1

    def __init__(self, options: mixers.MatrixState, input_size: int, output_size: int) -> None:
        self.options, hidden, heads = options, options.hidden, options.heads
        self.key_size, self.value_size = options.head_shape
        self.state_width = values = heads * self.value_size
        keys = self.key_size * (1 if self.shares_keys else heads)
        self._widths = {"query": keys, "key": self.writes * keys, "value": self.writes * values}
        self._filter = width = options.convolution * options.has_own_convolution
        self.parameters = {name: matrix(size, hidden) for name, size in self._widths.items()}
        if width:
            self.parameters |= {
                f"{n}_taps": matrix(size, 1, width) for n, size in self._widths.items()
            }
        if self.has_output_gate:
            self.parameters["gate"] = matrix(values, hidden)
        self.parameters |= {"gain": vector(self.value_size), "output": matrix(hidden, values)}
        # The kernels keep one state in 16 for the backward pass.
        self.activations = 7 * heads * self.key_size + 5 * values + values * self.key_size // 16
        self.working = 4 * keys + 4 * values
        self.recomputed = 2 * values * self.key_size
        # A GPU runs the norm and the convolutions in plain torch, which keeps their inner values.
        self.extra_on_gpu = 3 * values + 2 * (2 * keys + values) * bool(width)
        self.extra_on_gpu += self.recomputed * (self.key_size > MOST_KEYS)

    def state_size(self, length: int) -> int:
        filtered = max(self._filter - 1, 0) * sum(self._widths.values())
        return self.key_size * self.state_width + filtered

    def initialize(self, rng: np.random.Generator) -> Arrays:
        drawn = uniform_matrices(rng, self.shapes)
        return drawn | {name: np.ones_like(drawn[name]) for name in drawn.keys() & {"gain"}}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        # Only the steps that are kept need a query.
        asking = call.keep + max(self._filter - 1, 0)
        projections = {
            "key": Projection(weights["key"]),
            "value": Projection(weights["value"]),
            "query": Projection(weights["query"], keep=asking),
            **self.gate_projections(weights),
        }
        if self.has_output_gate:
            projections["gate"] = Projection(weights["gate"], keep=call.keep)
        projected = call.kernels.project(inputs, *projections.values())
        logits = dict(zip(projections, projected, strict=True))
        q, k, v = (self._heads(name, weights, logits[name], call) for name in self._widths)
        mixed = call.read(self.mix(weights, logits, call.last(q), k, v, call).flatten(-2))
        mixed = self.finish(weights, mixed, logits.get("gate"), call)
        return call.kernels.linear(mixed, weights["output"])

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        """The maps of x that `gates` is given as `logits`."""
        return {}

    def mix(
        self, weights: Weights, logits: Weights, q: Tensor, k: Tensor, v: Tensor, call: Call
    ) -> Tensor:
        """Return each head's output. It is (trial, time, batch, head, size), as q, k and v are."""
        q, k = self.features(q, self.key_size**-0.5, call), self.features(k, 1, call)
        return call.kernels.delta_rule(q, k, v, *self.gates(weights, logits, call))

    def features(self, values: Tensor, scale: float, call: Call) -> Tensor:
        """The feature map of queries and keys, times `scale`."""
        return values if scale == 1 else values * scale

    def gates(self, weights: Weights, logits: Weights, call: Call) -> Gates:
        return Gates()

    def finish(self, weights: Weights, mixed: Tensor, gates: Tensor | None, call: Call) -> Tensor:
        """Normalise and gate the heads' outputs, which lie side by side."""
        heads = mixed.unflatten(-1, (-1, self.value_size))
        gates = None if gates is None else gates.view(heads.shape)
        return call.kernels.normalize(heads, weights["gain"], gates=gates).flatten(-2)

    def _heads(self, name: str, weights: Weights, values: Tensor, call: Call) -> Tensor:
        if self._filter:
            taps, bias = weights[f"{name}_taps"][:, :, 0], weights.get(f"{name}_taps_bias")
            values = call.kernels.convolve(values, taps, bias, activate=True)
        elif self.always_activates:
            values = call.kernels.activate(Activation.SILU, values)
        return values.unflatten(-1, (-1, self.value_size if name == "value" else self.key_size))


class LinearAttention(MatrixState):
    """S_t = S_{t−1} + φ(k)vᵀ, read by φ(q), with φ = elu + 1 (Katharopoulos et al. 2020).

    The norm takes the place of the authors' denominator, as in Qin et al. 2022.
    """

    def features(self, values: Tensor, scale: float, call: Call) -> Tensor:
        return super().features(call.kernels.activate(Activation.POSITIVE_ELU, values), scale, call)


class Gla(MatrixState):
    """S_t = Diag(a)·S_{t−1} + kvᵀ, with a = σ(W₂W₁x + b)^(1/16) (Yang et al. 2024, 2312.06635)."""

    has_output_gate = True
    RANK = 16

    def __init__(self, options: mixers.Gla, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        keys = options.heads * self.key_size
        self.parameters |= {
            "decay_down": matrix(self.RANK, options.hidden),
            "decay_up": matrix(keys, self.RANK),
            "decay_bias": vector(keys, recurrent=True),
        }

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        # Multiplying the two matrices first spares a pass over the sequences.
        weight = weights["decay_up"] @ weights["decay_down"]
        return {"decay": Projection(weight, weights["decay_bias"])}

    def gates(self, weights: Weights, logits: Weights, call: Call) -> Gates:
        decay = call.kernels.activate(Activation.SOFT_SIGMOID, logits["decay"])
        return Gates(decay.unflatten(-1, (-1, self.key_size)))


class DeltaNet(MatrixState):
    """S_t = (I − βkkᵀ)·S_{t−1} + βkvᵀ, with unit q and k and β = σ(W_β x) (Yang et al. 2024,
    arXiv:2406.06484). Negative eigenvalues double β (Grazzi et al. 2025, arXiv:2411.12537).
    """

    always_activates = True
    options: mixers.DeltaNet

    def __init__(self, options: mixers.DeltaNet, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        self.parameters["beta"] = matrix(options.heads, options.hidden)

    def features(self, values: Tensor, scale: float, call: Call) -> Tensor:
        """x/√(Σx² + 10⁻⁶), written as an RMS norm."""
        gain = values.new_full((len(values), self.key_size), scale * self.key_size**-0.5)
        return call.kernels.normalize(values, gain, epsilon=1e-6 / self.key_size)

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        return {"beta": Projection(weights["beta"])}

    def gates(self, weights: Weights, logits: Weights, call: Call) -> Gates:
        beta = logits["beta"][..., : self.writes * self.options.heads, None].sigmoid()
        beta = 2 * beta if self.options.negative_eigenvalues else beta
        return Gates(None, beta, beta)


class GatedDeltaNet(DeltaNet):
    """DeltaNet whose state first decays by exp(−A·Δ), with Δ = softplus(W_Δ x + b) for each head
    (Yang et al. 2025, arXiv:2412.06464). A starts from U(0, 16), and Δ log-uniform.
    """

    has_output_gate = True
    options: mixers.GatedDeltaNet

    def __init__(self, options: mixers.GatedDeltaNet, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        self.parameters["step"] = matrix(options.heads, options.hidden)
        self.parameters |= dict.fromkeys(("step_bias", "log_rate"), vector(options.heads, True))

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options = self.options
        return super().initialize(rng) | {
            "step_bias": step_biases(rng, options.min_step, options.max_step, options.heads),
            "log_rate": np.log(16 * (1 - rng.random(options.heads))),
        }

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        """The logits of Δ follow those of β, so that one pass over x finds both."""
        return {"beta": Projection(torch.cat([weights["beta"], weights["step"]], 1))}

    def gates(self, weights: Weights, logits: Weights, call: Call) -> Gates:
        step = softplus(logits["beta"][..., -self.options.heads :] + per_unit(weights["step_bias"]))
        decay = (step * per_unit(-weights["log_rate"].exp())).exp()
        return super().gates(weights, logits, call)._replace(decay=decay[..., None])


class Mamba2(MatrixState):
    """S_t = exp(−A·Δ)·S_{t−1} + Δ·kvᵀ and y = W_o·norm((Sᵀq + D·v) ⊙ SiLU(W_g x)), with one norm
    over all heads (Dao & Gu 2024, arXiv:2405.21060). The authors call q, k and v C, B and x.

    A starts from U(1, 16), D at 1, and Δ = softplus(W_Δ x + b) log-uniform.
    """

    always_activates = has_output_gate = shares_keys = True
    options: mixers.Mamba2

    def __init__(self, options: mixers.Mamba2, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        if options.convolution:
            self.parameters |= {f"{n}_taps_bias": vector(size) for n, size in self._widths.items()}
        self.parameters |= {
            "gain": vector(self.state_width),
            "step": matrix(options.heads, options.hidden),
            **dict.fromkeys(("step_bias", "log_rate", "D"), vector(options.heads, recurrent=True)),
        }
        self.activations += 3 * self.state_width

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options = self.options
        return super().initialize(rng) | {
            "step_bias": step_biases(rng, options.min_step, options.max_step, options.heads),
            "log_rate": np.log(rng.uniform(1, 16, options.heads)),
            "D": np.ones(options.heads),
        }

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        return {"step": Projection(weights["step"], weights["step_bias"])}

    def mix(
        self, weights: Weights, logits: Weights, q: Tensor, k: Tensor, v: Tensor, call: Call
    ) -> Tensor:
        step = softplus(logits["step"])
        decay = (step * per_unit(-weights["log_rate"].exp())).exp()
        decay = 2 * decay - 1 if self.options.negative_eigenvalues else decay
        mixed = call.kernels.delta_rule(q, k, v, decay[..., None], step[..., None])
        return mixed.addcmul(call.last(v), per_unit(weights["D"])[..., None])

    def finish(self, weights: Weights, mixed: Tensor, gates: Tensor | None, call: Call) -> Tensor:
        gated = call.kernels.activate(Activation.SILU, gates, mixed)
        return call.kernels.normalize(gated, weights["gain"])


class Mlstm(MatrixState):
    """S_t = σ(f)·S_{t−1} + exp(i)·kvᵀ, read as Sᵀq/max(|nᵀq|, 1), where n is the same sum with 1 in
    place of v (Beck et al. 2024, arXiv:2405.04517).

    f and i are linear in x. Their weights start at zero, f's bias evenly from 3 to 6 over the
    heads, and i's from N(0, 0.1²).
    """

    def __init__(self, options: mixers.Mlstm, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        self.parameters |= {
            "forget_write": matrix(2 * options.heads, options.hidden),
            "forget_write_bias": vector(2 * options.heads, recurrent=True),
        }
        self.activations += 3 * self.state_width

    def state_size(self, length: int) -> int:
        return super().state_size(length) + self.options.heads * (self.key_size + 1)  # n and m

    def initialize(self, rng: np.random.Generator) -> Arrays:
        heads = self.options.heads
        return super().initialize(rng) | {
            "forget_write": np.zeros(self.shapes["forget_write"]),
            "forget_write_bias": np.append(np.linspace(3, 6, heads), rng.normal(0, 0.1, heads)),
        }

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        return {"forget_write": Projection(weights["forget_write"], weights["forget_write_bias"])}

    def mix(
        self, weights: Weights, logits: Weights, q: Tensor, k: Tensor, v: Tensor, call: Call
    ) -> Tensor:
        forget, write = logits["forget_write"][..., None].chunk(2, -2)
        forget = logsigmoid(forget)
        # The state is held divided by exp m, with m_t = max(ln σ(f) + m_{t−1}, i) and m_0 = 0.
        # Any m gives the same output, so it needs no gradient.
        faded = forget.detach().double().cumsum(1)
        level = (faded + (write.detach() - faded).cummax(1).values.clamp(min=0)).to(v.dtype)
        earlier = pad(level, (0, 0, 0, 0, 0, 0, 1, -1))
        gates = (forget + (earlier - level)).exp(), (write - level).exp()
        q = q * self.key_size**-0.5
        mixed = call.kernels.delta_rule(q, k, v, *gates)
        total = call.kernels.delta_rule(q, k, torch.ones_like(v[..., :1]), *gates)
        return mixed * (total.abs().maximum((-call.last(level)).exp()) + 1e-6).reciprocal()
