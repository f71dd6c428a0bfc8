"""Lightning's loose files, whose names change with every save."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from evidence import assert_deltas, names_in, pack_and_compare, tensors_found
from tensors import assert_same_bits


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 129), nn.Tanh(), nn.Linear(129, 64))

    def training_step(self, batch):
        return nn.functional.mse_loss(self.layers(batch), batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-4)


def fit(target, epochs, save_last, resume=None):
    # A checkpoint records its folder's path, so both runs reach theirs through the same link.
    link = target.parent / "run"
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    saver = ModelCheckpoint(monitor="step", mode="max", save_top_k=2, save_last=save_last)
    saver.dirpath = str(link)
    torch.manual_seed(epochs)
    model = Autoencoder()
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(torch.randn(24, 64), batch_size=8)
    trainer.fit(model, batches, ckpt_path=resume and link / resume)
    return model.state_dict()


@pytest.mark.parametrize("save_last", [True, "link"])
def test_lightning_rotates_and_resumes_from_last(mount, plain, save_last):
    for folder in (plain, mount.path):
        fit(folder, 3, save_last)
    pack_and_compare(mount, plain)

    expected = fit(plain, 5, save_last, resume="last.ckpt")
    assert_same_bits(fit(mount.path, 5, save_last, resume="last.ckpt"), expected)
    pack_and_compare(mount, plain)

    older, newer = "epoch=3-step=12.ckpt", "epoch=4-step=15.ckpt"
    assert names_in(mount.path) == [older, newer, "last.ckpt"]
    assert (mount.path / "last.ckpt").is_symlink() == (save_last == "link")
    found = tensors_found(mount.path / newer)
    assert {f"state_dict.{name}" for name in expected} < found
    assert "optimizer_states.0.state.0.exp_avg" in found
    assert_deltas(mount, at_least=0.4)
