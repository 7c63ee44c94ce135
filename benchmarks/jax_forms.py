"""The ways of running each model in JAX that the benchmark tries."""

from typing import NamedTuple


class Form(NamedTuple):
    method: str = "scan"
    pack: int = 1
    unroll: int = 1
    checkpoint: bool = False
    chunk: int = 0

    def __str__(self) -> str:
        parts = [self.method, f"chunks of {self.chunk}" * bool(self.chunk)]
        parts += [f"unroll {self.unroll}" * (self.unroll > 1), "checkpoint" * self.checkpoint]
        return ", ".join(filter(None, parts))

    @property
    def is_peer(self) -> bool:
        return self.method != "response"


def forms(model: str, task: str, hidden: int) -> list[Form]:
    if model in ("gla", "gated_deltanet"):
        return [Form("chunked", chunk=16)]
    return [Form("fft")] if model == "s4d" else [Form()]
