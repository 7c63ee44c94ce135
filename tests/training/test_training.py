"""The pack loop against a training written the ordinary way, and what it does when trials break."""

import numpy as np
import pytest
import torch

from explorer.tasks import build_task
from explorer.tasks.streams import stream
from explorer.training import recovery, train_pack
from explorer.training.feed import BLOCK
from tests.support.building import curve_of, network_of, space_of, train, trials_of


def test_a_whole_training_matches_plain_torch():
    setting = {
        "task": {"name": "copy", "items": 2, "symbols": 3, "eval_size": 50},
        "architecture": {"name": "lstm", "hidden": 8},
        "optimizer": {"name": "adam", "clip": 0.1},
        "training": {"steps": 40, "batch_size": 5},
    }
    record = train(lr=[0.01], seeds=[7], **setting)

    task = build_task(curve_of(**setting).task, 8, 7, {})
    cell, head = torch.nn.LSTM(5, 8, batch_first=True), torch.nn.Linear(8, 3)
    weights = [*cell.parameters(), *head.parameters()]
    _, start = network_of(setting["architecture"], 5, 3, seeds=[7])
    torch.nn.utils.vector_to_parameters(start[0].float(), weights)
    optimizer = torch.optim.Adam(weights, 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)

    def score(tokens, answers):
        states, _ = cell(torch.nn.functional.one_hot(torch.from_numpy(tokens), 5).float())
        logits, answers = head(states[:, -2:]).mT, torch.from_numpy(answers)
        return torch.nn.functional.cross_entropy(logits, answers), (logits.argmax(1) == answers)

    assert record.loss[0][0] == pytest.approx(score(*task.held_out(7, 50))[0].item(), rel=1e-5)
    for step in range(40):
        block = task.sample(stream(7, "batches", step // BLOCK), 5 * BLOCK)
        loss, _ = score(*(array[5 * (step % BLOCK) :][:5] for array in block))
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(weights, 0.1)
        optimizer.step()
        schedule.step()
        ours = record.train_loss[step, 0], record.grad_norm[step, 0]
        assert ours == pytest.approx((loss.item(), norm.item()), rel=1e-4)
    loss, right = score(*task.held_out(7, 50))
    ours = record.final_loss[0], record.accuracy[40][0]
    assert ours == pytest.approx((loss.item(), right.float().mean().item()), rel=1e-5)


def test_the_seed_alone_fixes_a_trial_and_no_global_generator_is_touched():
    before = torch.get_rng_state()
    first = train(training={"steps": 20}, seeds=2)
    assert torch.equal(before, torch.get_rng_state())
    torch.manual_seed(5)
    np.random.seed(5)
    assert np.array_equal(first.train_loss, train(training={"steps": 20}, seeds=2).train_loss)
    assert first.loss[0][0] != first.loss[0][1]


def test_a_pack_in_which_everything_diverges_stops():
    record = train(architecture="linear_rnn", lr=[1e10, 1e20], training={"steps": 1000})
    assert (record.diverged_step == 2).all()
    assert list(record.loss) == [0]


def test_a_last_step_that_breaks_the_weights_is_a_divergence():
    record = train(architecture="linear_rnn", lr=[1e-4, 1e20], training={"steps": 1})
    assert record.diverged_step.tolist() == [0, 1]


def outcomes(**changes):
    trials = trials_of(space_of(training={"steps": 3}, **changes))
    return list(recovery.train_with_recovery(trials, {}, "cpu", "auto"))


def test_a_pack_that_runs_out_of_memory_is_split(monkeypatch):
    def cramped(trials, *rest):
        if len(trials) > 2:
            torch.empty(2**50)
        return train_pack(trials, *rest)

    ((_, whole),) = outcomes(seeds=5)
    monkeypatch.setattr(recovery, "train_pack", cramped)
    parts = outcomes(seeds=5)
    assert [len(trials) for trials, _ in parts] == [2, 1, 2]
    losses = np.concatenate([record.final_loss for _, record in parts])
    np.testing.assert_allclose(losses, whole.final_loss, rtol=1e-5)


def test_a_trial_too_large_for_the_machine_fails_without_being_tried():
    ((_, error),) = outcomes(memory=1e6, architecture={"name": "lstm", "hidden": 4096})
    assert "Lower memory, hidden or batch_size" in error


def test_an_exception_fails_only_the_setting_that_raised_it(monkeypatch):
    def picky(trials, *rest):
        if any(trial.curve.optimizer.momentum for trial in trials):
            raise ValueError("no momentum")
        return train_pack(trials, *rest)

    monkeypatch.setattr(recovery, "train_pack", picky)
    (_, fine), (_, error) = outcomes(optimizer={"name": "sgd", "momentum": [0, 0.9]}, seeds=2)
    assert np.isfinite(fine.final_loss).all()
    assert error.startswith("ValueError: no momentum (test_training.py:")


@pytest.mark.parametrize("optimizer", [{"name": "adam", "clip": 1}, "fromage"])
def test_a_huge_but_finite_gradient_is_not_a_divergence(optimizer):
    model = {"name": "rnn", "init_scale": 6}
    record = train(
        architecture=model, task="adding", memory=170, optimizer=optimizer, training={"steps": 2}
    )
    assert record.grad_norm[0, 0] ** 2 > np.finfo(np.float32).max.item()
    assert record.diverged_step.tolist() == [0]
