"""Writes runs with the real trackers: `python -m tests.support.trackers TOOL`, in an empty folder.

Each logs `LOSSES` after a first loss of 9. Nothing here may reach the network.
"""

import math
import os
import sys
from pathlib import Path

LOSSES = {0.001: 3.0, 0.01: 2.5, 0.1: math.nan}
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "HF_HUB_OFFLINE": "1",
}


def tensorboard():
    from torch.utils.tensorboard import SummaryWriter

    for index, (lr, loss) in enumerate(LOSSES.items()):
        with SummaryWriter(f"runs/{index}") as writer:
            writer.add_scalar("loss", 9, 1)
            writer.add_text("note", "text")
            writer.add_scalar("loss", loss, 2, new_style=True)
            writer.add_hparams({"lr": lr, "opt": "adam"}, {"hparam/score": 1})


def lightning(logger="CSVLogger"):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self, lr, shape=(1, 1)):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(*shape)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def validation_step(self, batch):
            self.log("loss", LOSSES[self.hparams.lr] if self.current_epoch else 9.0)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    for lr in LOSSES:
        writer = getattr(lightning.pytorch.loggers, logger)("runs")
        data = torch.utils.data.DataLoader(torch.ones(2, 1))
        lightning.Trainer(max_epochs=2, logger=writer).fit(Model(lr), data, data)


def lightning_tensorboard():
    lightning("TensorBoardLogger")


def mlflow(uri="runs"):
    import mlflow

    mlflow.set_tracking_uri(uri)
    for lr, loss in [*LOSSES.items(), (1, 1), (2, 1)]:
        run = mlflow.start_run()
        mlflow.log_param("lr", lr)
        mlflow.log_metrics({"loss": loss, "val/score": 1}, step=2)
        mlflow.log_metric("loss", 9, step=1)
        mlflow.initialize_logged_model(params={"lr": str(lr)})
        mlflow.end_run("KILLED" if lr == 1 else "FINISHED")
    mlflow.delete_run(run.info.run_id)


def mlflow_sqlite():
    Path("runs").mkdir()
    mlflow("sqlite:///runs/mlflow.db")


def wandb():
    import wandb

    for lr, loss in [*LOSSES.items(), (1, 1)]:
        run = wandb.init(dir="runs", config={"opt": {"name": "adam"}})
        run.config.lr = lr
        for _ in range(900):  # enough to fill several blocks of the file
            run.log({"loss": 9, "val": {"score": 1}})
        run.log({"loss": loss})
        run.finish(exit_code=int(lr == 1))


def hydra():
    import json

    import hydra

    @hydra.main(version_base="1.3")
    def job(config):
        Path("metrics.json").write_text(json.dumps({"loss": LOSSES[config.lr]}))

    sys.argv[1:] = ["-m", "+lr=1e-3,1e-2,1e-1", "hydra.job.chdir=true", "hydra.sweep.dir=runs"]
    job()


def hugging_face():
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            return {"loss": self.weight.sum() * (0 * self.loss) + self.loss}

    for index, (lr, loss) in enumerate(LOSSES.items()):
        model = Model(1, 1)
        model.loss = loss
        often = {"logging_steps": 1, "save_steps": 4, "warmup_steps": 2, "report_to": "none"}
        arguments = TrainingArguments(f"runs/{index}", learning_rate=lr, max_steps=12, **often)
        Trainer(model, arguments, train_dataset=[{"x": torch.ones(1)}] * 8).train()


if __name__ == "__main__":
    os.environ |= OFFLINE
    globals()[sys.argv[1]]()
