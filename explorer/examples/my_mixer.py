"""A mixer maps (batch, time, hidden) to the same, causally. Explorer adds the blocks around it."""

from torch import Tensor, nn

from explorer import ops


class ForgetGate(nn.Module):
    """h_t = f ⊙ h_{t−1} + (1 − f) ⊙ W x_t, where the gate f sees only x_t."""

    def __init__(self, hidden: int, forget_bias: float = 1.0) -> None:
        super().__init__()
        self.forget_bias = forget_bias
        self.forget = nn.Linear(hidden, hidden)
        self.value = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, hidden)

    def forward(self, x: Tensor) -> Tensor:
        forget = (self.forget(x) + self.forget_bias).sigmoid()
        return self.output(ops.scan(forget, (1 - forget) * self.value(x)))
