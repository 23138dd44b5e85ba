"""Run by test_distributed.py. Each process writes down what its callbacks found."""

import json
import sys
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from neurometa.integrations import CorrectorCallback
from tests.integrations.helpers import Reader, code_loader, noisy_codes, repairer

ROWS = 401


class Model(Reader, pl.LightningModule):
    def validation_step(self, batch, batch_idx, dataloader_idx):
        return self(batch["inputs"] if dataloader_idx else batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class Stream(torch.utils.data.IterableDataset):
    """Gives every process all the rows."""

    def __iter__(self):
        for row, (logits, digits) in enumerate(zip(*noisy_codes(ROWS), strict=True)):
            yield {"inputs": logits, "labels": digits, "ids": row}


class Record(pl.Callback):
    def on_train_end(self, trainer, model):
        found = {
            "comparisons": [str(each.audit.comparison) for each in trainer.callbacks[:2]],
            "logged": trainer.callback_metrics["padded/val_fixed"].item(),
            "calls": model.calls,
        }
        Path(trainer.default_root_dir, f"{trainer.global_rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    callbacks = [
        CorrectorCallback(repairer(), name="padded"),
        CorrectorCallback(repairer(), name="stream", dataloader_idx=1, report=None),
        Record(),
    ]
    pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_fork",
        max_epochs=1,
        num_sanity_val_steps=0,
        callbacks=callbacks,
        default_root_dir=sys.argv[1],
        logger=False,
        enable_progress_bar=False,
    ).fit(Model(), code_loader(64), [code_loader(ROWS), DataLoader(Stream(), batch_size=ROWS)])
