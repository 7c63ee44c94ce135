"""Models built from published packages' layers, as their READMEs say to."""

import loralib
import mup
import torch
from torch import nn


def lora(input_size, output_size):
    torch.manual_seed(0)
    model = nn.Sequential(
        loralib.Linear(input_size, 8, r=2), nn.Tanh(), loralib.Linear(8, output_size, r=1)
    )
    loralib.mark_only_lora_as_trainable(model, bias="all")
    return model


def maximal_update(input_size, output_size):
    def network(width):
        layers = nn.Linear(input_size, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        return nn.Sequential(*layers, mup.MuReadout(width, output_size))

    torch.manual_seed(0)
    return mup.set_base_shapes(network(32), network(4), delta=network(8))
