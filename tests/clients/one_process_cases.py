"""Trainers in one process, and workers that are not forks. `test_cases.py` runs this file."""

import multiprocessing

import accelerate
import lightning
import pytest
import torch
from support import numbers, streamed
from torch.utils import data
from torch_support import Noisy, Reporting, Striped, described, epochs

from feedline.torch import DataLoader

LOADERS = {
    "shuffled": lambda: DataLoader(Noisy(6), 2, shuffle=True, num_workers=1),
    "generator": lambda: DataLoader(Noisy(6), 2, shuffle=True, generator=torch.Generator().manual_seed(1)),
    "ranks": lambda: DataLoader(Noisy(6), 2, sampler=data.DistributedSampler(range(6), 1, 0)),
    "pipeline": lambda: DataLoader(numbers(6, shuffle=True).batch(2)),
    "stream": lambda: DataLoader(streamed(6).shuffle(6), 2),
    "iterable": lambda: DataLoader(Striped(6, lambda index: (index, torch.rand(1))), 2, num_workers=1),
}


class Recording(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch, index):
        self.seen.append((self.current_epoch, described(batch)))
        return self.weight.sum()

    def predict_step(self, batch, index):
        return batch[0]


def lightning_trainer(**options):
    lightning.seed_everything(0, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet, **options)


@pytest.mark.parametrize("name", LOADERS)
def test_lightning_resumes_within_an_epoch_at_its_last_batch_and_after_it(name, tmp_path):
    saving = lightning.pytorch.callbacks.ModelCheckpoint
    callbacks = [
        saving(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
        saving(tmp_path, "{epoch}", save_top_k=-1),
    ]
    lightning_trainer(callbacks=callbacks).fit(whole := Recording(), LOADERS[name]())
    assert len({repr(batch) for _, batch in whole.seen}) > 3
    for checkpoint, taken in {"step=4": 4, "step=3": 3, "epoch=0": 3, "epoch=1": 6}.items():
        trainer = lightning_trainer(enable_checkpointing=False)
        trainer.fit(resumed := Recording(), LOADERS[name](), ckpt_path=tmp_path / f"{checkpoint}.ckpt")
        assert resumed.seen == whole.seen[taken:], checkpoint


@pytest.mark.parametrize("name", LOADERS)
def test_lightning_predicts(name):
    predicted = lightning_trainer(enable_checkpointing=False).predict(Recording(), LOADERS[name]())
    assert sorted(torch.cat(predicted).tolist()) == [*range(6)]


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("taken", [3, 4])
def test_accelerate_saves_and_loads_the_loaders_state(name, taken, tmp_path):
    def run(resume):
        accelerate.utils.set_seed(0)
        configuration = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=configuration)
        loader, seen = accelerator.prepare(LOADERS[name]()), []
        if resume:
            accelerator.load_state(tmp_path)
        for _ in range(resume * (taken // 3), 3):
            for batch in loader:
                seen.append(described(batch))
                if len(seen) == taken and not resume:
                    accelerator.save_state(tmp_path)
        return seen

    assert run(False)[taken:] == run(True)


def test_accelerate_keeps_each_loader_its_own_kind():
    ours, theirs = accelerate.Accelerator(cpu=True).prepare(
        DataLoader(range(4), compile=False), data.DataLoader(range(4))
    )
    assert type(theirs.base_dataloader) is data.DataLoader
    assert "compile is False" in accelerate.skip_first_batches(ours, 1).explain()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forks(method):
    queue = multiprocessing.get_context(method).Queue()
    torch.manual_seed(0)
    expected = epochs(DataLoader(Noisy(6), 2, shuffle=True), 2)
    torch.manual_seed(0)
    options = {"num_workers": 1, "multiprocessing_context": method, "persistent_workers": True}
    assert epochs(DataLoader(Reporting(6, queue), 2, shuffle=True, **options), 2) == expected
    assert {queue.get(timeout=60) for _ in range(12)} == {False}
    with pytest.raises(RuntimeError, match=r"No worker could start for Striped.*pickle"):
        list(DataLoader(Striped(2, lambda index: index), **options))
