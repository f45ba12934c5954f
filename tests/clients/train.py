"""Small training scripts as users write them, for `test_trainers.py`: train.py TRAINER FOLDER [kill|resume].

Each trains on every kind of dataset in turn, and leaves what each rank saw in FOLDER/KIND/RANK.json. With "kill", each
training is stopped in its second epoch, and the process is killed during the last.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils import data
from torchvision import datasets
from torchvision.transforms import v2

import feedline as ds
from feedline.torch import DataLoader

TRAINER, FOLDER, MODE = sys.argv[1], Path(sys.argv[2]), [*sys.argv, "whole"][3]
RANK = int(os.environ.get("RANK", 0))
ROWS, BATCH, EPOCHS, SAVED_AT = 16, 2, 3, 6  # so an epoch is 4 steps on two ranks
EVALUATED = 13


class Stop(Exception):
    pass


class Noisy(data.Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.rand(12) + np.random.rand(), index


class Striped(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return ((torch.rand(12), index) for index in range(ROWS)[RANK::2][worker.id :: worker.num_workers])


def pipeline(source, **options):
    rows = ds.GeneratorDataset(source, ["index"], **options)
    return rows.map(lambda index: (ds.rng().random(12, np.float32), index), "index", ["x", "index"])


def photos(length):
    dataset = datasets.ImageFolder(FOLDER.parent / "photos", v2.Compose([v2.RandomResizedCrop(2), v2.ToTensor()]))
    dataset.samples = [(path, index) for index, (path, _) in enumerate(dataset.samples[:length])]
    return dataset


KINDS = {
    "map": Noisy,
    "compiled": photos,
    "pipeline": lambda length: pipeline(list(range(length)), shuffle=True),
    "sharded": lambda length: pipeline(list(range(length)), shuffle=True, num_shards=2, shard_id=RANK),
    "stream": lambda length: pipeline(lambda: iter(range(length))).shuffle(8),
    "iterable": lambda length: Striped(),
}


def loader(kind, length=ROWS):
    shuffle = kind in ("map", "compiled") and length == ROWS
    return DataLoader(KINDS[kind](length), BATCH, shuffle=shuffle, num_workers=2 if kind == "iterable" else 1)


class Model(torch.nn.Module):
    def __init__(self, record):
        super().__init__()
        self.linear, self.record = torch.nn.Linear(12, 1), record

    def forward(self, x, labels):
        if self.training:
            self.record["steps"].append(labels.tolist())
        return {"loss": (self.linear(x.flatten(1))[:, 0] - labels).square().mean(), "logits": labels}


def stop_after(step, kind):
    if MODE == "kill" and step > SAVED_AT:
        torch.distributed.barrier()
        if kind == TRAINERS[TRAINER][1][-1]:
            os.kill(os.getpid(), signal.SIGKILL)
        raise Stop


def with_lightning(kind, folder, record):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(record)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01, 0.9)

        def train_dataloader(self):
            return loader(kind)

        def training_step(self, batch, index):
            stop_after(self.global_step, kind)
            record["loader"] = self.trainer.train_dataloader.explain()
            return self.model(*batch)["loss"]

    lightning.seed_everything(0, workers=True, verbose=False)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=SAVED_AT, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=saving, **quiet
    )
    given = loader(kind) if kind in ("compiled", "stream") else None  # it rebuilds the two ways differently
    module = Module()
    if given is not None:
        del Module.train_dataloader
    trainer.fit(module, given, ckpt_path=folder / f"step={SAVED_AT}.ckpt" if MODE == "resume" else None)
    return module


def with_accelerate(kind, folder, record):
    import accelerate

    accelerate.utils.set_seed(0)
    accelerator = accelerate.Accelerator(cpu=True)
    model = Model(record)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    model, optimizer, train, test = accelerator.prepare(model, optimizer, loader(kind), loader(kind, EVALUATED))
    record["loader"], step = train.explain(), 0
    if MODE == "resume":
        accelerator.load_state(folder)
        train.load_state_dict(torch.load(folder / "loader.pt"))
        step = SAVED_AT
    for _ in range(step // 4, EPOCHS):
        for batch in train:
            stop_after(step, kind)
            accelerator.backward(model(*batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if (step := step + 1) == SAVED_AT:
                accelerator.save_state(folder)
                accelerator.save(train.state_dict(), folder / "loader.pt")
    if kind != "sharded":
        record["evaluated"] = [
            index for _, indices in test for index in accelerator.gather_for_metrics(indices).tolist()
        ]
    return model


def with_transformers(kind, folder, record):
    import transformers

    transformers.trainer.DataLoader = DataLoader

    class Stopping(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, train_dataloader, **others):
            record["loader"] = train_dataloader.explain()
            stop_after(state.global_step, kind)

    def collate(samples):
        return dict(zip(["x", "labels"], data.default_collate(samples)))

    transformers.set_seed(0)
    sizes = {"per_device_train_batch_size": BATCH, "per_device_eval_batch_size": BATCH, "dataloader_num_workers": 1}
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        save_steps=SAVED_AT,
        learning_rate=0.01,
        disable_tqdm=True,
        **sizes,
    )
    trainer = transformers.Trainer(Model(record), arguments, collate, KINDS[kind](ROWS), callbacks=[Stopping()])
    trainer.train(str(folder / f"checkpoint-{SAVED_AT}") if MODE == "resume" else None)
    record["evaluated"] = trainer.predict(KINDS[kind](EVALUATED)).predictions.tolist()
    return trainer.model


TRAINERS = {
    "lightning": (with_lightning, list(KINDS)),
    "accelerate": (with_accelerate, ["map", "compiled", "pipeline", "sharded", "stream"]),
    "transformers": (with_transformers, ["map", "compiled", "pipeline"]),
}

train, kinds = TRAINERS[TRAINER]
for kind in kinds:
    (folder := FOLDER / kind).mkdir(parents=True, exist_ok=True)
    try:
        model = train(kind, folder, record := {"steps": []})
    except Stop:
        continue
    record["weights"] = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    (folder / f"{RANK}.json").write_text(json.dumps(record))
