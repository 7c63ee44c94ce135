"""torch.nn's fused cells in plain operations. vmap refuses them, or runs them trial by trial."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear


def _lstm(driven: Tensor, fed_back: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    i, f, g, o = (driven + fed_back).chunk(4, -1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _gru(driven: Tensor, fed_back: Tensor, state: Tensor) -> Tensor:
    (r_x, z_x, n_x), (r_h, z_h, n_h) = driven.chunk(3, -1), fed_back.chunk(3, -1)
    n = (n_x + (r_x + r_h).sigmoid() * n_h).tanh()
    return n + (z_x + z_h).sigmoid() * (state - n)


_CELLS: dict[Any, Callable[..., Any]] = {
    torch.lstm_cell: _lstm,
    torch.gru_cell: _gru,
    torch.rnn_tanh_cell: lambda driven, fed_back, _: (driven + fed_back).tanh(),
    torch.rnn_relu_cell: lambda driven, fed_back, _: (driven + fed_back).relu(),
}


class SpelledOutCells(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _CELLS:
            return func(*args, **(kwargs or {}))
        inputs, state, weight_x, weight_h, bias_x, bias_h = args
        h = state[0] if func is torch.lstm_cell else state
        return _CELLS[func](linear(inputs, weight_x, bias_x), linear(h, weight_h, bias_h), state)
