"""A stack whose layers are of several kinds."""

import json
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import Field

from explorer.catalog.architecture import Architecture, BlockNorm, Layers, Residual
from explorer.catalog.component import SettingError
from explorer.catalog.task import Task
from explorer.catalog.values import AUTO

# An item of the pattern may set these for its own layers. Otherwise it takes the hybrid's, if that
# sets them, or else keeps its own default.
PER_ITEM = "convolution", "glu"
# The options of the blocks, which are the same for all layers.
SHARED = tuple(name for name in Architecture.option_names() if name not in PER_ITEM)


class Hybrid(Architecture):
    """Layers of several kinds in the same blocks, by a pattern that repeats."""

    name = "hybrid"
    derived = frozenset({"items"})
    # Each of its items says this for itself.
    decays_recurrent: ClassVar[bool] = AUTO

    layers: Layers = 4
    residual: Residual = True
    block_norm: BlockNorm = "rms"
    pattern: str = Field(description="A list of architectures, repeated to fill the layers.")
    items: tuple[Any, ...] = Field((), exclude=True)

    @classmethod
    def of(cls, items: list[Architecture], options: dict[str, Any]) -> Self:
        """`options` are the hybrid's own, but for `pattern`."""
        hybrid = cls(pattern="", **options)
        given = {name: hybrid.option(name) for name in PER_ITEM if hybrid.is_set(name)}
        items = [
            item.with_options({name: given[name] for name in given if not item.is_set(name)})
            for item in items
        ]
        items = _shortest_pattern(items, 2 * len(items))  # the same at every depth
        widest = {name: max(item.option(name) for item in items) for name in PER_ITEM}
        pattern = f"[{', '.join(map(_described, items))}]"
        return hybrid.model_copy(update=widest | {"pattern": pattern, "items": tuple(items)})

    @property
    def parts(self) -> list[Architecture]:
        shared = {name: self.option(name) for name in SHARED}
        return [item.with_options(shared) for item in self.items]

    def layer_at(self, index: int) -> Architecture:
        return self.parts[index % len(self.items)].built_at(self.hidden)

    def without_batch_norm(self) -> Self:
        items = tuple(item.without_batch_norm() for item in self.items)
        return super().without_batch_norm().with_options({"items": items})

    @property
    def uses_batch_norm(self) -> bool:
        return any(part.uses_batch_norm for part in self.parts)

    @property
    def hidden_step(self) -> int:
        return math.lcm(*(part.hidden_step for part in self.parts))

    @property
    def width_step(self) -> int:
        return math.lcm(*(part.width_step for part in self.parts))

    def at(self, memory: float, task: Task) -> Self:
        return self.with_options({"items": tuple(part.at(memory, task) for part in self.parts)})

    def check(self) -> None:
        if self.layers < len(self.items):
            raise SettingError(
                "layers",
                f"The pattern has {len(self.items)} items, and {self.layers} layers would leave "
                f"some out. Set layers to {len(self.items)} or more.",
            )
        super().check()
        for part in self.parts:
            part.check()

    def columns(self) -> dict[str, Any]:
        columns = super().columns()
        del columns["architecture_items"]
        return columns

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        items = [item.identity() for item in _shortest_pattern(self.items, self.layers)]
        identity["options"] |= {"pattern": None, "items": items}
        return identity


def _shortest_pattern(items: Sequence[Architecture], layers: int) -> list[Architecture]:
    """The fewest first items that fill so many layers as all of them do."""
    kinds = [json.dumps(item.identity(), sort_keys=True) for item in items]
    stack = [kinds[index % len(kinds)] for index in range(layers)]
    period = next(count for count in range(1, layers + 1) if stack[count:] == stack[:-count])
    return list(items[:period])


def _described(item: Architecture) -> str:
    """Such as `attention(window=64)`. Two items that would train differently never read alike."""
    identity = item.identity()
    options = identity["options"] | ({"role": "cell"} if identity.get("role") == "cell" else {})
    options |= {"revision": item.revision} if "name" in identity and item.revision > 1 else {}
    listed = " ".join(f"{name}={json.dumps(value)}" for name, value in sorted(options.items()))
    return f"{item.name}({listed})" if listed else item.name
