"""The ways of running each model in JAX that the benchmark tries."""

from typing import NamedTuple

from benchmarks.workload import Workload


class Form(NamedTuple):
    # `fused` is a scan that computes its gates inside. `response` is the LRU's impulse response.
    method: str = "scan"
    pack: int = 1
    unroll: int = 1
    checkpoint: bool = False
    chunk: int = 0

    def __str__(self) -> str:
        parts = [self.method, f"{self.chunk} steps a chunk" * bool(self.chunk)]
        parts += [f"unroll {self.unroll}" * (self.unroll > 1), "checkpoint" * self.checkpoint]
        return ", ".join(filter(None, parts))

    @property
    def is_peer(self) -> bool:
        """The LRU's authors train it by a scan, so its impulse response is only shown beside."""
        return self.method != "response"


def forms(workload: Workload) -> list[Form]:
    """The forms that won or came close in a wider search. Each takes seconds to compile.

    Packs help only while a trial's arrays are small. Unrolling never helped, a checkpoint slowed
    the LSTM, and S4D's scan took seven times as long as its convolution.
    """
    small = workload.hidden * workload.batch * workload.memory <= 1 << 15
    several = 8 if small else 4
    # The matrix-state scans come close to their chunked forms only at small sizes.
    scans = [Form(checkpoint=True)] * small
    return {
        "rnn": [Form(pack=several)] + [Form(pack=several, unroll=4)] * small,
        "gru": [Form()] + [Form(pack=4)] * small,
        "lstm": [Form()],
        "lru": [Form(), Form("response", 8)],
        "min_gru": [Form(), Form("fused", several, checkpoint=True)],
        "rg_lru": [Form()],
        "s4d": [Form("convolution", 8 if small else 2 if workload.task == "adding" else 1)],
        "mamba": [Form(checkpoint=True)],
        "gla": [Form("chunked", chunk=16 if small else 32), *scans],
        "gated_deltanet": [Form("chunked", chunk=16), *scans],
        "kda": [Form("chunked", chunk=16), *scans],
        "delta_product": [Form("chunked", chunk=16), *scans],
        "mamba3": [Form("chunked", chunk=16), Form("chunked", chunk=32)],
        "attention": [Form("softmax", chunk=0 if small else 32)],
    }[workload.architecture]
