"""A trial's output, however it is cut into chunks and however long it is."""

import random

from explorer.execution.scripts.output import FIRST_BYTES, LAST_BYTES, Output, Series


def test_chunks_may_end_anywhere():
    rng = random.Random(0)
    printed = "".join(f"é step {step} loss {1 / step}\r\n" for step in range(1, 200)).encode()
    printed += b'half a line\x1e{"row": {"step": 3, "ppl": 2.5}}\n\nloss 0.125'
    for _ in range(20):
        output, start = Output({"step": "é_step"}), 0
        while start < len(printed):
            output.add(printed[start : (start := start + rng.randint(1, 40))])
        output.add(b"")
        assert output.series["loss"].points == [(step, 1 / step) for step in range(1, 200)]
        assert output.last["loss"] == 0.125 and output.last["ppl"] == 2.5
        assert output.text.endswith("half a line\nloss 0.125") and "\ufffd" not in output.text


def test_a_long_series_keeps_even_steps_and_both_ends():
    for count in (1000, 1001, 1002, 54_321):
        series = Series()
        for step in range(count):
            series.add(step, -step)
        steps = [step for step, _ in series.points]
        assert 500 <= len(steps) <= 1002 and (steps[0], steps[-1]) == (0, count - 1)
        assert steps[:-1] == list(range(0, steps[-1], steps[1]))


def test_a_flood_keeps_its_start_its_end_and_its_result():
    output = Output({})
    output.add(b"begun\n")
    for index in range(300):
        output.add(b"x" * 65_536)
        output.add(b"\nstep %d name%d 1\n" % (index, index))
    output.add(b"step 300 loss 0.5\n")
    assert output.text.startswith("begun") and output.text.endswith("loss 0.5\n")
    assert len(output.text) < FIRST_BYTES + LAST_BYTES + 50 and "bytes left out" in output.text
    assert output.last["loss"] == 0.5 and len(output.series) == 101
