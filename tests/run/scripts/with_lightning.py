"""A Lightning fit of two epochs, with validation. With FAULT, its loader is slow."""

import os
import time

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

lightning.seed_everything(0)
torch.set_num_threads(1)


def collate(rows):
    time.sleep(0.2 if os.environ.get("FAULT") else 0)
    return torch.stack(rows)


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def training_step(self, batch):
        loss = (self.layer(batch) - batch).square().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", (self.layer(batch) - batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


rows = list(torch.randn(44, 8))
trainer = lightning.Trainer(
    accelerator="cpu", max_epochs=2, logger=CSVLogger("logs"), log_every_n_steps=2, enable_progress_bar=False
)
trainer.fit(Net(), DataLoader(rows, batch_size=4, collate_fn=collate), DataLoader(rows[:8], batch_size=4))
