"""Stacking an architecture's layer with an encoder, norms, residual connections and a readout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from explorer.catalog import Architecture
from explorer.models.layer import Layer
from explorer.models.parts import (
    Convolution,
    Encoder,
    FeedForward,
    Gelu,
    Glu,
    Linear,
    Norm,
    Rotation,
)

# The index of a layer and the sizes of its inputs and outputs, to the layer.
Build = Callable[[int, int, int], Layer]


@dataclass(frozen=True)
class Block:
    """Named layers that run in order. A residual block adds its input to their output."""

    name: str
    layers: dict[str, Layer]
    residual: bool = False


def stack(
    options: Architecture,
    input_size: int,
    output_size: int,
    symbolic: bool,
    context: Callable[[Architecture, int], tuple[Any, ...]] = lambda *_: (),
) -> list[Block]:
    """Stack bare layers, as torch.nn does, unless an option or the layer calls for blocks.

    `context` gives the further arguments of the constructor of the layer at an index.
    """

    def build(index: int, inputs: int, outputs: int) -> Layer:
        own = options.layer_at(index)
        return own.implementation()(own, inputs, outputs, *context(own, index))

    kinds = [part.implementation() for part in options.parts]
    wrapped = options.has_blocks or len(kinds) > 1 or kinds[0].needs_encoder
    wrapped |= options.layer_at(0).has_blocks
    blocks = (_wrapped if wrapped else _bare)(options, build, input_size, output_size)
    if symbolic and all(kind.needs_standard_inputs for kind in kinds):
        blocks.insert(0, _single("rotation", Rotation(input_size)))
    return blocks


def _single(name: str, layer: Layer) -> Block:
    return Block(name, {name: layer})


def _bare(options: Architecture, build: Build, input_size: int, output_size: int) -> list[Block]:
    hidden, blocks, own = options.hidden, [], options.layer_at(0)
    for index in range(options.layers):
        name, last = f"layer{index + 1}", index == options.layers - 1
        layers = {
            name: build(index, hidden if index else input_size, output_size if last else hidden)
        }
        if own.linear_layer and not last:  # or the stack would be no more than one layer
            layers[f"{name}.gelu"] = Gelu(hidden)
        blocks.append(Block(name, layers))
    if not own.implementation().maps_to_output:
        readout = blocks[-1].layers[f"layer{options.layers}"].readout(hidden, output_size)
        blocks.append(_single("readout", readout or Linear(hidden, output_size)))
    return blocks


def _wrapped(options: Architecture, build: Build, input_size: int, output_size: int) -> list[Block]:
    """An encoder, blocks, a norm and a readout. Each part of a layer's two blocks is optional:

    x ← x + GLU(norm(GELU(layer(convolution(norm(x))))));  x ← x + MLP(norm(x))
    """
    hidden = options.hidden

    def norm(name: str) -> dict[str, Layer]:
        return {} if options.block_norm == "none" else {name: Norm(options.block_norm, hidden)}

    blocks = [_single("encoder", Encoder(input_size, hidden))]
    for index in range(1, options.layers + 1):
        name, own = f"layer{index}", options.layer_at(index - 1)
        layers = norm(f"{name}.norm")
        if own.convolution and not own.has_own_convolution:
            layers[f"{name}.convolution"] = Convolution(hidden, own.convolution)
        layers[name] = build(index - 1, hidden, hidden)
        if own.glu or own.linear_layer:
            layers[f"{name}.gelu"] = Gelu(hidden)
        if own.glu:
            layers |= norm(f"{name}.glu_norm") | {f"{name}.glu": Glu(hidden)}
        blocks.append(Block(name, layers, options.residual))
        if options.feed_forward:
            name += ".mlp"
            mlp = FeedForward(hidden, max(round(options.feed_forward * hidden), 1))
            blocks.append(Block(name, norm(f"{name}.norm") | {name: mlp}, options.residual))
    return [
        *blocks,
        Block("readout", norm("readout.norm") | {"readout": Linear(hidden, output_size)}),
    ]
