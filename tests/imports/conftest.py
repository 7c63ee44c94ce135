import pytest

import explorer


@pytest.fixture
def bring(tmp_path):
    def bring(content, file="runs.csv", **flags):
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        flags = {"lr": "lr", "loss": "loss"} | flags
        return explorer.import_results(tmp_path / file, store=tmp_path / "store", **flags)

    return bring


@pytest.fixture
def gather(tmp_path):
    """Writes files under their paths, and imports the folder."""

    def gather(files, **flags):
        for name, text in files.items():
            (tmp_path / "runs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "runs" / name).write_text(text, "utf-8")
        flags = {"lr": "lr", "loss": "loss"} | flags
        return explorer.import_results(tmp_path / "runs", store=tmp_path / "store", **flags)

    return gather


@pytest.fixture
def ask(tmp_path):
    return lambda sql, **options: explorer.query(tmp_path / "store", sql, **options).rows()
