"""Every edit of a notebook's class retrains or is named, and running it again retrains nothing."""

import importlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import explorer
from explorer.custom.code import loading
from explorer.custom.code.loading import load, locate
from tests.support.building import SPACE
from tests.support.notebook_edits import EDITS, cell_hash, cell_of, hash_of, method, notebook
from tests.support.sweeps import sweep_locally

ROOT = Path(__file__).parents[3]
HELPERS = "GAIN = 1\ndef gain(): return GAIN\nclass Base:\n    def run(self): return gain()\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a module that can be imported, and forget it after the test."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    tops = set()

    def write(name, text, folder=tmp_path):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        monkeypatch.syspath_prepend(folder)
        tops.add(Path(name).parts[0].removesuffix(".py"))

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_the_hash_and_nothing_else_does(edit, caplog):
    with notebook(cell_of(EDITS[edit])) as net:
        first = hash_of(net)
        net().run()
        assert hash_of(net) == first
    assert cell_hash("\n# again\nUNUSED = 1" + cell_of(EDITS[edit])) == first
    assert cell_hash(cell_of(EDITS[edit], is_edited=True)) != first
    assert not caplog.messages


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | environment))


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["1", "2"])
def test_another_process_finds_the_same_hashes(seed):
    here = {name: cell_hash(cell_of(text)) for name, text in EDITS.items()}
    assert python("-m", "tests.support.notebook_edits", PYTHONHASHSEED=seed) == here


WORKER = """
import json, pickle, sys
from explorer.custom.code.loading import load
parcels = pickle.load(open(sys.argv[1], "rb"))
found = {name: load(code, {code.hash: data})().run() for name, (code, data) in parcels.items()}
print(json.dumps({name: it for name, it in found.items() if type(it) in (int, float, bool)}))
"""


@pytest.mark.slow
def test_a_worker_computes_what_the_notebook_does(tmp_path):
    parcels, expected = {}, {}
    for name, text in EDITS.items():
        with notebook(cell_of(text, is_edited=True)) as net:
            if type(result := net().run()) in (int, float, bool):
                expected[name] = result
            parcels[name] = locate(net, tmp_path)
    (tmp_path / "parcels").write_bytes(pickle.dumps(parcels))
    assert python("-c", WORKER, tmp_path / "parcels") == expected
    assert expected["a cached property"] == expected["a global in a nested class"] == 2


COUNTING = """
MASKS = {}
class Net(nn.Linear):
    built = 0
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        Net.built += 1
    @functools.cached_property
    def gain(self):
        return «1|2»
    def forward(self, x):
        MASKS[x.shape] = 1
        return self.gain * super().forward(x)
"""


def test_a_sweep_leaves_the_class_as_it_was_and_trains_each_edit_once(tmp_path):
    for is_edited in (False, True):
        with notebook(cell_of(COUNTING, is_edited)) as net:
            space = SPACE | {"architecture": net, "training": {"steps": 2}}
            assert len(sweep_locally(space, tmp_path)) == 1
            assert sweep_locally(space, tmp_path) == [] and net.built == 0
    assert explorer.query(tmp_path, "SELECT count(DISTINCT loss) FROM trials").item() == 2


def test_two_components_share_a_class_and_a_deleted_attribute_is_gone():
    def copy_of(target):
        code, parcel = locate(target, Path())
        return load(code, {code.hash: parcel})

    cell = method("return Mark", "class Mark: k = 1") + "def Other(): return Mark"
    with notebook(cell) as net:
        assert copy_of(net)().run() is copy_of(sys.modules["__main__"].Other)()
        del net().run().k
        assert not hasattr(copy_of(net)().run(), "k")


def test_what_cannot_be_sent_is_refused_by_name():
    cell = method("return LOCK", "import threading\nLOCK = threading.Lock()")
    with pytest.raises(explorer.InputError, match=r"Net: LOCK holds a lock.*in the constructor"):
        cell_hash(cell)


@pytest.mark.parametrize(
    "cell",
    [
        method("return kit.helpers.gain()", "import kit.helpers"),
        method("return gain()", "from kit.helpers import gain"),
        method("pass", "from kit.helpers import Base", bases="Base"),
        method("return BASE.run()", "from kit.helpers import Base\nBASE = Base()"),
        method("import kit.helpers\nreturn kit.helpers.gain()"),
        method("from kit import helpers\nreturn helpers.gain()"),
        method("from kit.helpers import gain\nreturn gain()"),
    ],
)
def test_editing_a_module_that_the_class_uses_retrains(write, cell, caplog):
    write("kit/__init__.py", "")
    write("kit/helpers.py", HELPERS)
    with notebook(cell) as net:
        first = hash_of(net)
        net().run()
        assert hash_of(net) == first == cell_hash(cell) and not caplog.messages
    write("kit/helpers.py", HELPERS.replace("1", "2"))
    assert cell_hash(cell) != first
    assert "differs from helpers.py in kit.helpers.GAIN" in caplog.text


def test_upgrading_a_package_that_the_class_uses_retrains(write, tmp_path):
    cells = method("return gain()", "from bought import gain"), method("import bought")
    hashes = set()
    for version in ("1.0", "1.1"):
        files = {"bought.py": HELPERS, "bought.dist-info/top_level.txt": "bought"}
        files["bought.dist-info/METADATA"] = f"Name: bought\nVersion: {version}\n"
        for name, text in files.items():
            write(name, text, tmp_path / "site-packages")
        hashes |= set(map(cell_hash, cells))
    assert len(hashes) == 4


@pytest.mark.parametrize(
    ("cell", "named"),
    [
        (method("return globals().get('K', 1)"), "uses globals"),
        (method("return eval('K')"), "uses eval"),
        (method("import __main__\nreturn __main__.K"), "uses __main__"),
        (method("return getattr(main, 'K')", "import __main__ as main"), "uses __main__"),
        (method("return sys.modules[__name__].K"), "uses sys.modules"),
        (method("return importlib.import_module('a')", "import importlib"), "uses import_module"),
        (method("return os.environ['K']"), "uses environ"),
        (method("return helpers.gain()", "import helpers\nhelpers.GAIN = 2"), "in helpers.GAIN"),
        (method("return helpers.NEW", "import helpers\nhelpers.NEW = 2"), "in helpers.NEW"),
        (method("pass", "from helpers import Base\nBase.k = 2", bases="Base"), "in helpers.Base"),
        ("from helpers import Base as Net\nNet.run = lambda self: 2", "in helpers.Base"),
        ("import helpers\nhelpers.gain = lambda: 2\nNet = helpers.Base", "in helpers.gain"),
        (
            method("pass", "nn.Tanh.forward = lambda *_: 2", bases="nn.Tanh"),
            "replaced Tanh.forward",
        ),
        (method("return nn.Tanh()", "nn.Tanh.forward = lambda *_: 2"), "replaced Tanh.forward"),
        ("Net = nn.Tanh\nNet.forward = lambda *_: 2", "replaced Tanh.forward"),
        (
            method("return torch.nn.functional.mish(1)", "nn.functional.mish = lambda x: x"),
            "replaced torch.nn.functional.mish",
        ),
    ],
)
def test_a_change_that_cannot_be_seen_is_named_in_one_line(write, monkeypatch, caplog, cell, named):
    write("helpers.py", HELPERS)
    for owner, name in ((torch.nn.Tanh, "forward"), (torch.nn.functional, "mish")):
        monkeypatch.setattr(owner, name, getattr(owner, name))  # so that it is put back
    cell_hash(cell_of(cell))
    (note,) = caplog.messages
    assert named in note and "\n" not in note


def test_a_file_edited_since_its_import_is_trained_as_it_is_on_disk(write, caplog):
    write("helpers.py", HELPERS)
    stale = importlib.import_module("helpers").Base
    first = hash_of(stale)
    write("helpers.py", HELPERS.replace("return gain()", "return 7"))
    for count in (1, 2):  # the second time, the module is new and the class is still the old one
        code, parcel = locate(stale, Path())
        assert code.hash != first and load(code, {code.hash: parcel})().run() == 7
        assert caplog.text.count("differs from helpers.py in helpers.Base.") == count
        importlib.reload(sys.modules["helpers"])
    assert hash_of(sys.modules["helpers"].Base) == code.hash and len(caplog.messages) == 2


@pytest.mark.parametrize("edit", [name for name in EDITS if "under torch's name" not in name])
def test_a_file_that_has_not_changed_brings_no_note(write, edit, caplog):
    write("model.py", cell_of(EDITS[edit]))
    net = importlib.import_module("model").Net
    net().run()
    hash_of(net)
    assert not caplog.messages


def test_classes_in_files_and_packages_keep_the_hashes_of_the_first_release(write):
    write("helpers.py", HELPERS)
    assert (
        hash_of(importlib.import_module("helpers").Base)
        == hash_of("helpers:Base")
        == "8525a16032de"
    )
    assert hash_of(torch.optim.Adam) == hash_of("torch.optim:Adam") == "e971fe1a8bc2"
    assert loading._installed_identity(pytest.Item)[2] == [pytest.__version__]


def test_a_notebooks_class_may_use_both_torch_and_explorers_ops():
    """Cloudpickle then reaches for the module `torch.ops`, which it cannot pickle."""
    notebook = {"__name__": "__main__"}
    source = (
        "class Mine(torch.nn.Linear):\n def forward(self, x): return ops.scan(torch.tanh(x), x)"
    )
    exec(f"import torch\nfrom explorer import ops\n{source}", notebook)
    assert locate(notebook["Mine"], Path())[0].name == "Mine"
