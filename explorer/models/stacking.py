"""Stacking an architecture's layer with an encoder, norms, residual connections and a readout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.catalog import Architecture
from explorer.catalog.architecture import MOST_ONE_HOT
from explorer.errors import InputError
from explorer.models.layer import Layer
from explorer.models.parts import (
    Convolution,
    Encoder,
    FeedForward,
    Gelu,
    Glu,
    Norm,
    Readout,
    Rotation,
    TiedEncoder,
)

# The index of a layer and the sizes of its inputs and outputs, to the layer.
Build = Callable[[int, int, int], Layer]
_ADD_ENCODER = "Set block_norm, residual or tie_embeddings, which put it behind an encoder."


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
    first_answer: int | None = None,
    context: Callable[[Architecture, int], tuple[Any, ...]] = lambda *_: (),
) -> list[Block]:
    """Stack bare layers, as torch.nn does, unless an option or the layer calls for blocks.

    `first_answer` is the task's. `context` gives the further arguments of the constructor of
    the layer at an index.
    """

    def build(index: int, inputs: int, outputs: int) -> Layer:
        own = options.layer_at(index)
        return own.implementation()(own, inputs, outputs, *context(own, index))

    kinds = [part.implementation() for part in options.parts]
    wrapped = options.has_blocks or len(kinds) > 1 or kinds[0].needs_encoder
    wrapped |= options.layer_at(0).has_blocks
    if wrapped:
        blocks = _wrapped(options, build, *_ends(options, input_size, output_size, first_answer))
    else:
        if symbolic and input_size > MOST_ONE_HOT:
            _check_bare(options, kinds[0], input_size, output_size)
        blocks = _bare(options, build, input_size, output_size)
    if not symbolic:
        return blocks
    if all(kind.needs_standard_inputs for kind in kinds) and not options.tie_embeddings:
        if input_size <= MOST_ONE_HOT:
            blocks.insert(0, _single("rotation", Rotation(input_size)))
        else:  # the matrix that follows is random, so the scale alone gives the same variance
            first_layer(blocks).input_scale = input_size**0.5
    first_layer(blocks).takes_ids = first_layer(blocks).gains_from_ids(input_size)
    return blocks


def first_layer(blocks: Sequence[Block]) -> Layer:
    return next(iter(blocks[0].layers.values()))


def _check_bare(options: Architecture, kind: type[Layer], symbols: int, outputs: int) -> None:
    if not kind.input_matrices:
        raise InputError(
            f"{options.name} would get each of {symbols:,} symbols as a one-hot vector, and the "
            f"limit for those is {MOST_ONE_HOT:,}. {_ADD_ENCODER}"
        )
    if kind.maps_to_output and options.layers == 1 and symbols * outputs > MOST_ONE_HOT**2:
        raise InputError(
            f"One bare layer of {options.name} has a matrix D from inputs to outputs, which would "
            f"hold {symbols:,} × {outputs:,} weights. {_ADD_ENCODER}"
        )


def _ends(
    options: Architecture, input_size: int, output_size: int, first_answer: int | None
) -> tuple[Layer, Layer]:
    """The encoder and the readout."""
    hidden = options.hidden
    if not options.tie_embeddings:
        return Encoder(input_size, hidden), Readout(hidden, output_size)
    if first_answer is None:
        raise InputError(
            "architecture.tie_embeddings: this task's answers are not among its input symbols, so "
            "there is nothing to tie. Remove the option, or sweep this task apart. A task of your "
            "own needs symbols and classes, with input_size equal to output_size."
        )
    # Under muP the matrix is stored with the readout's 1/m, which the encoder must not have.
    scale = hidden / options.base_hidden if options.is_mup else 1
    classes = slice(first_answer, first_answer + output_size) if output_size < input_size else None
    return TiedEncoder(input_size, hidden, scale), Readout(hidden, input_size, classes)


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
        blocks.append(_single("readout", readout or Readout(hidden, output_size)))
    return blocks


def _wrapped(options: Architecture, build: Build, encoder: Layer, readout: Layer) -> list[Block]:
    """An encoder, blocks, a norm and a readout. Each part of a layer's two blocks is optional:

    x ← x + GLU(norm(GELU(layer(convolution(norm(x))))));  x ← x + MLP(norm(x))
    """
    hidden = options.hidden

    def norm(name: str) -> dict[str, Layer]:
        return {} if options.block_norm == "none" else {name: Norm(options.block_norm, hidden)}

    blocks = [_single("encoder", encoder)]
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
    return [*blocks, Block("readout", norm("readout.norm") | {"readout": readout})]
