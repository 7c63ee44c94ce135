"""Cells and mixers as their authors would write them, with no thought for the compiler."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from explorer import ops


class Gru(nn.Module):
    """Cho et al. 2014, with the gates in torch.nn's order."""

    def __init__(self, input_size, hidden):
        super().__init__()
        self.hidden = hidden
        self.x2h = nn.Linear(input_size, 3 * hidden)
        self.h2h = nn.Linear(hidden, 3 * hidden)

    def forward(self, x, h=None):
        if h is None:
            h = x.new_zeros(x.size(0), self.hidden)
        x_r, x_z, x_n = self.x2h(x).chunk(3, 1)
        h_r, h_z, h_n = self.h2h(h).chunk(3, 1)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        return (1 - z) * torch.tanh(x_n + r * h_n) + z * h


class PeepholeLstm(nn.Module):
    """Gers & Schmidhuber 2000."""

    def __init__(self, input_size, hidden):
        super().__init__()
        self.hidden = hidden
        self.gates = nn.Linear(input_size + hidden, 4 * hidden)
        self.peep = nn.Parameter(0.1 * torch.randn(3, hidden))

    def forward(self, x, state=None):
        if state is None:
            zeros = torch.zeros(x.shape[0], self.hidden, device=x.device, dtype=x.dtype)
            state = zeros, zeros
        h, c = state
        i, f, g, o = self.gates(torch.cat([x, h], dim=1)).split(self.hidden, dim=1)
        i = torch.sigmoid(i + self.peep[0] * c)
        f = torch.sigmoid(f + self.peep[1] * c)
        c = f * c + i * torch.tanh(g)
        return torch.sigmoid(o + self.peep[2] * c) * torch.tanh(c), c


class Mgu(nn.Module):
    """The minimal gated unit (Zhou et al. 2016)."""

    def __init__(self, input_size, hidden):
        super().__init__()
        self.forget = nn.Linear(hidden + input_size, hidden)
        self.candidate = nn.Linear(hidden + input_size, hidden)

    def forward(self, x, h):
        h = x.new_zeros(len(x), self.forget.out_features) if h is None else h
        f = self.forget(torch.cat((h, x), -1)).sigmoid()
        return (1 - f) * h + f * self.candidate(torch.cat((f * h, x), -1)).tanh()


class IndRnn(nn.Module):
    """Li et al. 2018."""

    def __init__(self, input_size, hidden):
        super().__init__()
        self.weight_ih = nn.Parameter(torch.randn(hidden, input_size) * 0.01)
        self.weight_hh = nn.Parameter(torch.empty(hidden).uniform_(0, 1))
        self.bias = nn.Parameter(torch.zeros(hidden))

    def forward(self, x, h=None):
        if h is None:
            h = x.new_zeros(len(x), len(self.bias))
        return F.relu(F.linear(x, self.weight_ih, self.bias) + self.weight_hh.clamp(-1, 1) * h)


class CoRnn(nn.Module):
    """The coupled oscillatory RNN (Rusch & Mishra 2021)."""

    def __init__(self, input_size, hidden, dt=0.05, gamma=2.0, epsilon=1.0):
        super().__init__()
        self.dt, self.gamma, self.epsilon = dt, gamma, epsilon
        self.drive = nn.Linear(input_size + 2 * hidden, hidden)

    def forward(self, x, state=None):
        if state is None:
            state = [x.new_zeros(len(x), self.drive.out_features) for _ in range(2)]
        y, z = state
        force = torch.tanh(self.drive(torch.cat((x, z, y), 1)))
        z = z + self.dt * (force - self.gamma * y - self.epsilon * z)
        return y + self.dt * z, z


class MultiplicativeLstm(nn.Module):
    """Krause et al. 2017."""

    def __init__(self, input_size, hidden):
        super().__init__()
        self.wmx = nn.Linear(input_size, hidden, bias=False)
        self.wmh = nn.Linear(hidden, hidden, bias=False)
        self.wx = nn.Linear(input_size, 4 * hidden, bias=False)
        self.wm = nn.Linear(hidden, 4 * hidden)

    def forward(self, x, state=None):
        h, c = state or (x.new_zeros(len(x), self.wmh.in_features),) * 2
        gates = self.wx(x) + self.wm(self.wmx(x) * self.wmh(h))
        n = h.size(1)
        i, f, o = (torch.sigmoid(gates[:, k * n : (k + 1) * n]) for k in range(3))
        c = f * c + i * torch.tanh(gates[:, 3 * n :])
        return o * torch.tanh(c), c


PUBLISHED = Gru, PeepholeLstm, Mgu, IndRnn, CoRnn, MultiplicativeLstm


class GatedDeltaNet(nn.Module):
    """Yang et al. 2025. Its parameters have the names of the built-in layer's, or nearly."""

    def __init__(self, hidden, heads=1):
        super().__init__()
        self.heads = heads
        self.query, self.key = (nn.Linear(hidden, hidden, bias=False) for _ in range(2))
        self.value, self.gate = (nn.Linear(hidden, 2 * hidden, bias=False) for _ in range(2))
        self.beta, self.step = (nn.Linear(hidden, heads, bias=False) for _ in range(2))
        self.query_taps, self.key_taps, self.value_taps = (
            nn.Parameter(torch.rand(size, 1, 4) - 0.5) for size in (hidden, hidden, 2 * hidden)
        )
        self.gain = nn.RMSNorm(2 * hidden // heads, eps=1e-5)
        self.output = nn.Linear(2 * hidden, hidden, bias=False)
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(0.1, 16).log())
        self.step_bias = nn.Parameter(torch.full((heads,), math.log(math.expm1(0.01))))
        self.log_rate._no_weight_decay = self.step_bias._no_weight_decay = True

    def forward(self, x):
        heads = *x.shape[:2], self.heads, -1
        q = ops.short_convolution(self.query(x), self.query_taps, activation="silu").view(heads)
        k = ops.short_convolution(self.key(x), self.key_taps, activation="silu").view(heads)
        v = ops.short_convolution(self.value(x), self.value_taps, activation="silu").view(heads)
        q, k = self.unit(q), self.unit(k)
        beta = self.beta(x).sigmoid()
        decay = torch.exp(-self.log_rate.exp() * F.softplus(self.step(x) + self.step_bias))
        mixed = ops.delta_rule(q * q.shape[-1] ** -0.5, k, v, decay=decay, write=beta, erase=beta)
        return self.output((self.gain(mixed) * F.silu(self.gate(x).view(heads))).flatten(2))

    def unit(self, x):
        """The authors' own norm, which the built-in layer has too."""
        return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


class WithTorchsNorm(GatedDeltaNet):
    def unit(self, x):
        return F.normalize(x, dim=-1)


class Kda(nn.Module):
    """The delta rule with a decay for each key channel, as a user would write it for one head."""

    def __init__(self, hidden):
        super().__init__()
        self.maps = nn.ModuleList(nn.Linear(hidden, hidden, bias=False) for _ in range(3))
        self.taps = nn.Parameter(torch.rand(3, hidden, 4) - 0.5)
        self.step, self.gate, self.output = (
            nn.Linear(hidden, hidden, bias=False) for _ in range(3)
        )
        self.step_bias = nn.Parameter(torch.linspace(-7, -2, hidden))
        self.beta, self.norm = nn.Linear(hidden, 1), nn.RMSNorm(hidden)

    def forward(self, x):
        q, k, v = (
            ops.short_convolution(linear(x), taps, activation="silu")[:, :, None]
            for linear, taps in zip(self.maps, self.taps, strict=True)
        )
        decay = torch.exp(-F.softplus(self.step(x) + self.step_bias))[:, :, None]
        beta = self.beta(x).sigmoid()
        mixed = ops.delta_rule(F.normalize(q, dim=-1), F.normalize(k, dim=-1), v, decay, beta, beta)
        return self.output(self.norm(mixed[:, :, 0]) * F.silu(self.gate(x)))
