"""The manual's recipes for layers from transformers and fla, run with those packages."""

import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.support import without_gpu
from tests.support.building import assert_near
from tests.support.layers import plain_loss, records

pytestmark = pytest.mark.slow
pytest.importorskip("triton")
LRS = [0.001, 0.003]
PAGE = (Path(__file__).parents[3] / "docs/own-layers.md").read_text("utf-8")
SECTION = PAGE.partition("## Layers from other libraries")[2]
ENTRIES = yaml.safe_load(re.search(r"```text\n(.*?)```", SECTION, re.DOTALL)[1])["architecture"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    for name, code in re.findall(r"```py\n# (\S+)\n(.*?)```", SECTION, re.DOTALL):
        (folder / name).write_text(code, "utf-8")
    return folder


@pytest.mark.parametrize(
    ("entry", "convolution"),
    list(zip(ENTRIES, [4, 0, 4, 4], strict=True)),
    ids=[entry.get("mixer", "hybrid") for entry in ENTRIES],
)
def test_a_recipe_reaches_the_loss_of_plain_torch(folder, monkeypatch, entry, convolution):
    monkeypatch.chdir(folder)
    optimizer = {"name": "adamw", "weight_decay": 0.5}
    # At the higher lrs, a last digit in the hybrid's weights moves plain torch's own loss by 5e-4.
    lrs = LRS if "mixer" in entry else [lr / 10 for lr in LRS]
    expected = [plain_loss(entry, lr) for lr in lrs]
    found = records(entry, optimizer=optimizer, lr=lrs)
    np.testing.assert_allclose(np.hstack([each.final_loss for each in found]), expected, rtol=2e-4)
    assert len(found) == 1 and not found[0].notes
    assert (found[0].kernels, found[0].own_convolution) == ("cpu", convolution)


def test_llamas_attention_is_that_of_its_whole_model(folder):
    from transformers import LlamaConfig, LlamaModel

    options = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = LlamaModel(LlamaConfig(vocab_size=5, attn_implementation="eager", **options))
    ours, seen = runpy.run_path(folder / "from_transformers.py")["Llama"](16), []
    theirs = model.layers[0].self_attn
    theirs.load_state_dict(ours.state_dict())
    theirs.register_forward_hook(lambda _, __, *call: seen.extend(call), with_kwargs=True)
    model(inputs_embeds=torch.randn(2, 7, 16))
    assert_near(ours(seen[0]["hidden_states"])[0], seen[1][0], 1e-5)


def against_flas_kernels(file):
    import triton
    import triton.language as tl

    # The interpreter can neither time a kernel, nor treat a loop's counter as a tensor.
    triton.runtime.Autotuner._bench = lambda *_, **__: [0.0]
    loops = importlib.import_module("fla.ops.common.chunk_delta_h")
    loops.range = lambda *bounds: (0 * tl.program_id(0) + step for step in range(*bounds))
    torch.manual_seed(0)
    ours = runpy.run_path(file)["GatedDeltaNet"](32)
    theirs = importlib.import_module("fla.layers").GatedDeltaNet(32, head_dim=16, num_heads=2)
    theirs.load_state_dict(ours.state_dict())
    inputs = torch.randn(2, 70, 32)  # more than one of fla's chunks
    results = [
        [outputs, *torch.autograd.grad(outputs.square().sum(), [*layer.parameters()])]
        for layer, outputs in ((ours, ours(inputs)), (theirs, theirs(inputs)[0]))
    ]
    for actual, expected in zip(*results, strict=True):
        assert_near(actual, expected, 1e-5)


def test_flas_layer_on_the_ops_equals_it_on_its_own_kernels(folder):
    with without_gpu.process(without_gpu.interpreting) as interpreter:
        interpreter.submit(against_flas_kernels, folder / "from_fla.py").result()
