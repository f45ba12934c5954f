"""The accelerator path against a simulated device that is as late, and reuses memory as early, as a real one may.

A stream runs nothing until something waits for it. So a pinned buffer that is refilled too soon, a missing event or a
missing `record_stream` each give wrong values, and the last tests show that they do.
"""

import collections
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from support import MEAN, STD, numbers

import feedline as ds
from feedline import vision
from feedline.device import accelerator, choice, ring
from feedline.loader import prefetcher

LOCK = threading.RLock()


class Stream:
    def __init__(self, device=None):
        self.queue, self.done = [], 0

    def run(self, upto):
        with LOCK:
            while self.done < upto:
                work, self.queue[self.done] = self.queue[self.done], None
                self.done += 1
                work()

    def record_event(self):
        upto = len(self.queue)
        return types.SimpleNamespace(synchronize=lambda: self.run(upto))

    def wait_event(self, event):
        self.queue.append(event.synchronize)


def unwrapped(value, meta=False):
    if isinstance(value, OnDevice):
        return value.data.to("meta") if meta else value.data
    return [unwrapped(item, meta) for item in value] if isinstance(value, list | tuple) else value


class OnDevice:
    """A tensor whose operations are queued on the calling thread's stream."""

    def __init__(self, machine, data, users, base=None):
        self.machine, self.data, self.users, self.base = machine, data, users, base
        self.shape, self.dtype = data.shape, data.dtype

    def copy_(self, source, non_blocking=False):
        if isinstance(source, OnDevice):
            source = source.data
        else:
            pinned = source.untyped_storage().data_ptr() in self.machine.pinned
            self.machine.copies.append((source.dtype, source.numel(), pinned and non_blocking))
            source = source if pinned and non_blocking else source.clone()
        data = self.data
        self.machine.stream.queue.append(lambda: data.copy_(source))
        return self

    def __getattr__(self, name):
        if name in ("movedim", "swapaxes", "view", "reshape", "__getitem__"):
            return lambda *args: OnDevice(self.machine, getattr(self.data, name)(*args), self.users, self)
        return lambda *args: self.machine.compute(getattr(torch.Tensor, name), self, *args)

    def __getitem__(self, index):
        return self.__getattr__("__getitem__")(index)

    def __add__(self, other):
        return self.machine.compute(torch.add, self, other)

    def record_stream(self, stream):
        self.users.append(stream)

    def read_later(self, results):
        """What a training step does: it queues work and returns."""
        data = self.data
        self.machine.stream.queue.append(lambda: results.append(data.numpy().copy()))


class Machine(threading.local):
    """Stands in for the `torch` module, with two devices of the kind "xpu"."""

    index = 0

    def __init__(self, shared):
        vars(self).update(shared)
        self.accelerator, self.Stream = self, Stream

    def __getattr__(self, name):
        return getattr(torch, name)

    def current_accelerator(self, check_available=False):
        return torch.device("xpu")

    def device_count(self):
        return 2

    def current_device_index(self):
        return self.index

    def set_device_index(self, index):
        self.index = index

    def current_stream(self, device):
        return self.stream

    def set_stream(self, stream):
        self.stream = stream

    def empty(self, shape, dtype, device=None, pin_memory=False):
        if pin_memory:
            buffer = torch.zeros(shape, dtype=dtype)
            self.pinned[buffer.data_ptr()] = buffer, self.index
            return buffer
        free = self.free[self.stream, tuple(shape), dtype]
        ready = [i for i, (_, uses) in enumerate(free.copy()) if all(stream.done >= upto for stream, upto in uses)]
        data = free.pop(ready[0])[0] if ready else torch.zeros(shape, dtype=dtype)
        tensor = OnDevice(self, data, users := [])
        weakref.finalize(tensor, lambda: free.append((data, [(stream, len(stream.queue)) for stream in users])))
        return tensor

    def compute(self, function, *args):
        form, inputs = function(*unwrapped(args, meta=True)), unwrapped(args)
        data = (out := self.empty(form.shape, form.dtype)).data
        self.stream.queue.append(lambda: data.copy_(function(*inputs)))
        return out

    def synchronize(self):
        self.stream.run(len(self.stream.queue))


@pytest.fixture
def machine(monkeypatch):
    fake = Machine({"stream": Stream(), "pinned": {}, "copies": [], "free": collections.defaultdict(list)})
    monkeypatch.setattr(accelerator, "torch", fake)
    yield fake
    prefetcher.stop_uploaders()  # a dropped loader's thread must not go on into the next test's machine


def train(machine, loader, hold=False, column=0):
    """The values that the trainer's stream finds in each batch when it finally runs."""
    results, held = [], []
    for row in loader:
        held.append(row[column]) if hold else row[column].read_later(results)
    for batch in held:
        batch.read_later(results)
    machine.synchronize()
    return results


def counted(machine, hold=False):
    return np.concatenate(train(machine, numbers(200).batch(4).to_device("xpu"), hold)).tolist()


@pytest.mark.parametrize("hold", [False, True])
def test_fifty_batches_arrive_intact_through_three_pinned_buffers(machine, hold):
    assert counted(machine, hold) == list(range(200))
    assert len(machine.pinned) == ring.SLOTS
    assert all(asynchronous for _, _, asynchronous in machine.copies)


def test_rows_of_changing_size(machine):
    sizes = np.random.default_rng(0).integers(0, 5000, 60) * (np.arange(60) % 7 > 0)
    dataset = numbers(60).map(lambda x: (np.full(sizes[x], x), x), output_columns=["long", "x"])
    found = train(machine, dataset.to_device("xpu:1"))
    assert [row.tolist() for row in found] == [[x] * size for x, size in enumerate(sizes)]
    assert {device for _, device in machine.pinned.values()} == {1}
    assert len(machine.pinned) < 20


def test_what_stays_on_the_host_is_not_in_the_ring(machine):
    rows = [(np.datetime64(i, "D"), f"row {i}", {"x": i, "flag": i % 2 == 0}) for i in range(20)]
    held = list(ds.GeneratorDataset(rows, ["day", "text", "dict"], shuffle=False).batch(1).to_device("xpu"))
    assert [(day.astype(int).item(), text.item()) for day, text, _ in held] == [(i, f"row {i}") for i in range(20)]
    found = []
    for _, _, inner in held:
        inner["x"].read_later(found), inner["flag"].read_later(found)
    machine.synchronize()
    assert [value.item() for value in found] == [value for i in range(20) for value in (i, i % 2 == 0)]


@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("offload", [False, True])
def test_normalising_on_either_side(machine, monkeypatch, offload, planes):
    monkeypatch.setattr(ring, "_THREAD_BYTES", 500)
    monkeypatch.setattr(ring, "usable_cores", lambda: 3)
    images = np.random.default_rng(0).integers(0, 256, (30, 16, 20, 3), np.uint8)
    expected = (images - np.float32(MEAN)) / np.float32(STD)
    chain = [vision.Normalize(MEAN, STD), vision.HWC2CHW()][: 1 + planes]
    dataset = ds.NumpySlicesDataset({"image": images}, shuffle=False).map(chain, offload=offload).batch(7)
    found = np.concatenate(train(machine, dataset.to_device("xpu")))
    np.testing.assert_array_equal(found, expected.transpose(0, 3, 1, 2) if planes else expected, strict=True)
    assert {dtype for dtype, count, _ in machine.copies if count > 3 * 256} == {
        torch.uint8 if offload else torch.float32
    }


def test_device_que_takes_the_local_ranks_device(machine, monkeypatch):
    for name in ("current_accelerator", "device_count", "current_device_index"):
        monkeypatch.setattr(torch.accelerator, name, getattr(machine, name))
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [x.item() for x in train(machine, numbers(3).device_que())] == [0, 1, 2]
    assert {device for _, device in machine.pinned.values()} == {1}
    monkeypatch.delenv("LOCAL_RANK")
    machine.set_device_index(1)
    assert choice.default_device(torch, None) == "xpu:1"
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    assert choice.default_device(torch, None) == "xpu:0"
    for missing in (lambda: numbers(3).device_que(device_id=2), lambda: numbers(3).to_device("cuda")):
        with pytest.raises(RuntimeError, match="missing"):
            missing()


def test_the_simulation_catches_a_pinned_buffer_that_is_refilled_too_soon(machine, monkeypatch):
    advance = ring.Ring.advance
    monkeypatch.setattr(ring.Ring, "advance", lambda self, event: advance(self, None))
    assert counted(machine) != list(range(200))


def test_the_simulation_catches_a_missing_record_stream(machine, monkeypatch):
    monkeypatch.setattr(OnDevice, "record_stream", lambda tensor, stream: None)
    assert counted(machine) != list(range(200))


@pytest.mark.parametrize("waits", [True, False])
def test_the_trainers_stream_must_wait_for_the_copy(machine, monkeypatch, waits):
    if not waits:
        monkeypatch.setattr(Stream, "wait_event", lambda stream, event: None)
    with numbers(9).skip(7).to_device("xpu") as loader:
        next(iter(loader))[0].read_later(found := [])
        machine.synchronize()
        assert (found[0].item() == 7) == waits
