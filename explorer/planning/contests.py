"""Which curves get another round of seeds: those in a comparison that is still open.

A curve goes on as soon as one of its comparisons is known to be open, whatever the others will
show. So no curve waits for a whole round to end, and the order of the results changes nothing.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from explorer.analysis.stats.sequential import Look, levels, verdict_at
from explorer.space import SearchSpace
from explorer.space.seeds import MoreSeeds


@dataclass(eq=False)
class Contender:
    """A curve under one target. `curve_id` is the id that its search space gives it."""

    curve_id: str
    target: float | None
    rules: MoreSeeds
    looks: list[Look] = field(default_factory=list)
    # Those whose comparison with it has not ended. The values are unused.
    rivals: dict["Contender", None] = field(default_factory=dict)
    _wanted: int = 1

    @property
    def may_go_on(self) -> bool:
        is_needed = bool(self.rivals) or not self.rules.stop_early or self.wants_look
        return is_needed and len(self.looks) < len(self.rules.sizes)

    @property
    def wants_look(self) -> bool:
        most = len(self.rules.sizes)
        return len(self.looks) < (min(self._wanted, most) if self.rules.stop_early else most)

    def add(self, look: Look) -> list["Contender"]:
        """Judge a new look against each rival that has had it. Return those that must go on."""
        index, going_on = len(self.looks), []
        self.looks.append(look)
        for rival in [rival for rival in self.rivals if len(rival.looks) > index]:
            if verdict_at(look, rival.looks[index], levels(self.rules.sizes)[index]).wants_seeds:
                self._wanted, rival._wanted = (
                    max(contender._wanted, index + 2) for contender in (self, rival)
                )
                going_on.append(rival)
            else:
                del self.rivals[rival], rival.rivals[self]
        return going_on


def contenders_of(space: SearchSpace) -> dict[str, list[Contender]]:
    """Each curve's contenders. Rivals share a task, a target, a memory and any `against`."""
    found: dict[str, list[Contender]] = defaultdict(list)
    if (rules := space.more_seeds) is None:
        return found
    contests: dict[Hashable, list[tuple[Contender, bool]]] = defaultdict(list)
    for group in space.distinct_curves:
        first = group[0]
        is_chosen = rules.versus is None or rules.singles_out(first.architecture)
        for task in {curve.task.target: curve.task for curve in group}.values():
            found[first.id].append(contender := Contender(first.id, task.target, rules))
            contests[task, first.memory, first.options().get(space.against or "")].append(
                (contender, is_chosen)
            )
    for members in contests.values():
        for (a, is_a_chosen), (b, is_b_chosen) in itertools.combinations(members, 2):
            if is_a_chosen or is_b_chosen:
                a.rivals[b] = b.rivals[a] = None
    return found
