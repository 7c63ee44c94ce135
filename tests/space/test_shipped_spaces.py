"""Every bundled search space plans, and each of its methods trains a few steps."""

from pathlib import Path

import numpy as np
import pytest

from explorer.planning.missing import missing_work
from explorer.space import Trial, load_space
from explorer.store import Manifest, Store
from explorer.training import train_pack

ROOT = Path(__file__).parents[2]
BRIEF = {"training.steps": 3, "training.warmup": 0, "training.batch_size": 2, "task.eval_size": 2}
OWN_FILES = {"normalized_lstm": {"task.text.path": str(ROOT / "docs/architectures.md")}}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(file.stem for file in ROOT.glob("search_spaces/*.yaml")))
def test_it_plans_and_trains(name, tmp_path):
    whole = load_space(name, OWN_FILES.get(name, {}))
    manifest = Manifest.of(whole)
    work = missing_work(whole, manifest, Store(tmp_path))
    # A tuned curve starts with its first round alone.
    rounds = len(manifest.study_ids) * len(whole.lrs) * whole.tune.seeds if whole.tune else 0
    assert sum(group.size for group in work.groups) == (rounds or manifest.planned) > 0
    assert (
        whole.more_seeds.max if whole.more_seeds else len(whole.seeds)
    ) >= 5 or name == "quickstart"

    space, seen = load_space(name, OWN_FILES.get(name, {}) | BRIEF), set()
    for curve in sorted(space.curves(), key=lambda curve: curve.memory or 0):
        if not seen.issuperset(parts := {curve.task, curve.architecture, curve.optimizer}):
            seen |= parts
            record = train_pack([Trial(curve, space.lrs[0], 0)], space.files)
            assert np.isfinite(record.train_loss).all(), curve
