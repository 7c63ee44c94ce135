"""How often added seeds give a wrong verdict, how often they find a true one, and at what cost.

python -m benchmarks.verdicts
"""

from explorer.analysis.stats.sequential import B_WIDER
from tests.support.contests import SIX, Planted, called_different

RUNS = 2000
NOISE = {
    "Jitter 0.3": {},
    "Jitter 0.05": {"jitter": 0.05},
    "A tenth of the trials miss": {"jitter": 0.1, "holes": 0.1},
    "Three seeds in ten never learn": {"jitter": 0.1, "dead": 0.3},
}


def main() -> None:
    print(f"| `min` | lrs a decade | {' | '.join(NOISE)} | Power | Trials | Of a fixed design's |")
    print("|--:" * (len(NOISE) + 5) + "|")
    for least in 5, 3:
        for per_decade in 3, 10:
            equal = (Planted((3, 3), per_decade, **it) for it in NOISE.values())
            false = [f"{called_different(it.sequential(RUNS, least)[0]):.1%}" for it in equal]
            six = Planted(SIX, per_decade)
            verdicts, trials = six.sequential(RUNS // 2, least)
            share = trials / six.fixed_trials(RUNS // 2, verdicts[B_WIDER])
            figures = [*false, f"{verdicts[B_WIDER]:.1%}", f"{trials:,.0f}", f"{share:.0%}"]
            print(f"| {least} | {per_decade} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
