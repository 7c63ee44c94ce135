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

# The sizes of a layer's inputs and outputs, to the layer.
Build = Callable[[int, int], Layer]


@dataclass(frozen=True)
class Block:
    """Named layers that run in order. A residual block adds its input to their output."""

    name: str
    layers: dict[str, Layer]
    residual: bool = False


def stack(
    options: Architecture, input_size: int, output_size: int, symbolic: bool, *context: Any
) -> list[Block]:
    """Stack bare layers, as torch.nn does, unless an option or the layer calls for blocks.

    `context` goes to the layer's constructor, after its options and sizes.
    """
    kind = options.implementation()

    def build(inputs: int, outputs: int) -> Layer:
        return kind(options, inputs, outputs, *context)

    wrapped = options.has_blocks or kind.needs_encoder
    blocks = (_wrapped if wrapped else _bare)(options, build, input_size, output_size)
    if symbolic and kind.needs_standard_inputs:
        blocks.insert(0, _single("rotation", Rotation(input_size)))
    return blocks


def _single(name: str, layer: Layer) -> Block:
    return Block(name, {name: layer})


def _bare(options: Architecture, build: Build, input_size: int, output_size: int) -> list[Block]:
    hidden, blocks = options.hidden, []
    for index in range(options.layers):
        name, last = f"layer{index + 1}", index == options.layers - 1
        layers = {name: build(hidden if index else input_size, output_size if last else hidden)}
        if options.linear_layer and not last:  # or the stack would be no more than one layer
            layers[f"{name}.gelu"] = Gelu(hidden)
        blocks.append(Block(name, layers))
    if not options.implementation().maps_to_output:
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
        name = f"layer{index}"
        layers = norm(f"{name}.norm")
        if options.convolution and not options.has_own_convolution:
            layers[f"{name}.convolution"] = Convolution(hidden, options.convolution)
        layers[name] = build(hidden, hidden)
        if options.glu or options.linear_layer:
            layers[f"{name}.gelu"] = Gelu(hidden)
        if options.glu:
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
