"""A MindSpore program that runs on either dataset module, and prints what it finds as JSON.

python mindspore_training.py MODULE FOLDER
"""

import gc
import importlib
import json
import os
import sys

import mindspore as ms
import numpy as np
from mindspore import nn
from mindspore.train import Callback, Model

ds = importlib.import_module(sys.argv[1])
OURS, FOLDER = sys.argv[1].startswith("feedline"), sys.argv[2]
EPOCHS, STEPS = 4, 15


class Bars:
    """Noisy images with one bright row, column or diagonal."""

    def __init__(self, count, seed):
        rng = np.random.default_rng(seed)
        self.labels, self.images = rng.integers(0, 3, count), rng.integers(0, 170, (count, 10, 10, 3), np.uint8)
        for image, label in zip(self.images, self.labels):
            image[[np.s_[4:6], np.s_[:, 4:6], np.eye(10, dtype=bool)][label]] += 45

    def __getitem__(self, index):
        return self.images[index], self.labels[index]

    def __len__(self):
        return len(self.labels)


def data(train=True):
    vision, source = ds.vision, Bars(32 * STEPS, seed=train)
    rows = ds.GeneratorDataset(source, ["image", "label"], shuffle=train, num_parallel_workers=2)
    chain = [vision.RandomCrop(8), vision.RandomHorizontalFlip()] if train else [vision.CenterCrop(8)]
    rows = rows.map([*chain, vision.Normalize([100] * 3, [60] * 3), vision.HWC2CHW()], "image")
    return rows.map(ds.transforms.TypeCast(ms.int32), "label").batch(32)


def model():
    ms.set_seed(3)
    net = nn.SequentialCell(nn.Flatten(), nn.Dense(192, 16), nn.ReLU(), nn.Dense(16, 3))
    optimizer = nn.Momentum(net.trainable_params(), 0.02, 0.9)
    return Model(net, nn.CrossEntropyLoss(), optimizer, {"accuracy"})


class Losses(Callback):
    """Notes each loss. After `stop_at` steps it saves a checkpoint and stops."""

    def __init__(self, stop_at=None):
        self.seen, self.scores, self.stop_at = [], [], stop_at

    def on_train_step_end(self, run_context):
        self.seen.append(float(run_context.original_args().net_outputs))
        if len(self.seen) == self.stop_at:
            ms.save_checkpoint(run_context.original_args().train_network, f"{FOLDER}/saved.ckpt")
            run_context.request_stop()

    def on_train_epoch_end(self, run_context):
        self.scores.append(run_context.original_args().get("eval_results", {}).get("accuracy"))


def fit():
    trained, losses = model(), Losses()
    trained.fit(EPOCHS, data(), data(False), callbacks=[losses, ms.train.TimeMonitor()])
    return {"losses": losses.seen, "scores": losses.scores, "accuracy": trained.eval(data(False))["accuracy"]}


def resumed(step, **options):
    before, after = Losses(step), Losses()
    model().train(EPOCHS, data(), before, **options)
    second, rest = model(), data()
    ms.load_param_into_net(second.train_network, ms.load_checkpoint(f"{FOLDER}/saved.ckpt"))
    rest.set_init_step(step)
    second.train(EPOCHS, rest, after, initial_epoch=step // STEPS, **options)
    return before.seen + after.seen


def steered():
    events = []

    class Waited(ds.WaitedDSCallback):
        def sync_epoch_begin(self, train_run_context, ds_run_context):
            events.append(f"data epoch {ds_run_context.cur_epoch_num} of {train_run_context.original_args().epoch_num}")

        def sync_step_begin(self, train_run_context, ds_run_context):
            events.append(f"data step {ds_run_context.cur_step_num}")

    class Steps(Callback):
        def on_train_step_end(self, run_context):
            events.append(f"train step {run_context.original_args().cur_step_num}")

    waited = Waited(2)
    rows = ds.NumpySlicesDataset(np.ones((6, 1), np.float32)).map(lambda x: x, callbacks=waited, num_parallel_workers=1)
    Model(nn.ReLU()).train(2, rows.batch(2), [Steps(), waited])
    return events


def tensors():
    """Batches stay as they are when nothing else refers to their memory, also where workers made tensors."""
    rows = ds.NumpySlicesDataset(np.arange(40, dtype=np.float32), shuffle=False)
    rows = rows.map(lambda x: ms.Tensor(np.full(1 << 18, x)), python_multiprocessing=True, num_parallel_workers=2)
    kept = [batch for (batch,) in rows.batch(2)]
    gc.collect()
    return [(type(batch).__name__, float(batch.mean())) for batch in kept]


def refusal(call):
    try:
        call()
    except (RuntimeError, ValueError) as error:
        return str(error)


def summary():
    collector = ms.SummaryCollector(f"{FOLDER}/summary", collect_freq=5)
    model().train(1, data(), collector)
    return bool(os.listdir(f"{FOLDER}/summary"))


def sinking_elsewhere():
    """There is no accelerator here, so MindSpore is made to name one."""
    real, ms.get_context = ms.get_context, lambda name: "Ascend"
    try:
        return refusal(data().device_que)
    finally:
        ms.get_context = real


if __name__ == "__main__":
    found = {"fit": fit(), "steered": steered(), "data_sink": refusal(lambda: ms.data_sink(abs, data()))}
    if OURS:
        found |= {"at_epoch": resumed(2 * STEPS), "at_step": resumed(STEPS + 7, dataset_sink_mode=True)}
        found |= {"tensors": tensors(), "summary": summary(), "elsewhere": sinking_elsewhere()}
    print(json.dumps(found))
