"""Blocks on their way between local processes: Arrow IPC in shared memory that is used again and again."""

import random
import threading

import numpy as np
import pyarrow as pa
import pytest
from support import MEAN, STD, digests, use

import feedline as ds
from feedline import vision
from feedline.actors.executors.processes import channel, executor
from feedline.blocks.block import Block
from feedline.blocks.packed import Packed, unpacked
from feedline.blocks.shared import SharedFile


def block_of(values):
    return Block({"x": values}, np.zeros((len(values), 3), np.uint64))


@pytest.fixture
def ends(monkeypatch):
    monkeypatch.setattr(channel, "ARENA", 1 << 20)
    arena = SharedFile.create(3 << 20)
    made = [channel.Channel(end, arena, side) for side, end in enumerate(channel.socket_pair())]
    yield made
    for end in made:
        end.close()


def passed(value, sender, receiver):
    sending = threading.Thread(target=sender.send, args=(Packed(value),))
    sending.start()
    data = receiver.receive()
    sending.join()
    return unpacked(data)


def test_a_block_lies_in_the_message_as_an_arrow_stream_and_is_read_in_place():
    values = np.arange(6000, dtype=np.int16).reshape(10, 20, 30)
    packed = Packed(block_of(values))
    packed.write(memoryview(data := bytearray(packed.size)))
    stream = pa.ipc.open_stream(bytes(data[data.index(b"\xff\xff\xff\xff", 64) :]))
    assert (stream.read_next_batch()["x"].to_numpy_ndarray() == values).all()
    column = unpacked(memoryview(data)).columns["x"]
    assert (column == values).all() and np.shares_memory(column, np.frombuffer(data, np.uint8))


def test_held_blocks_never_change_and_freed_memory_is_reused(ends):
    """Some sizes go through the socket, since they are small or the arena is full."""
    rng, held, addresses = random.Random(0), {}, set()
    for number in range(300):
        rows = rng.choice([1, 3000, 20_000, 200_000])
        held[number] = passed(block_of(np.full(rows, number)), *ends).columns["x"]
        assert all((column == kept).all() for kept, column in held.items())
        for kept in rng.sample(list(held), rng.randint(0, min(3, len(held)))):
            del held[kept]
        passed(None, *ends[::-1])
    held.clear()
    for _ in range(5):
        passed(None, *ends[::-1])
        addresses.add(passed(block_of(np.zeros(20_000)), *ends).columns["x"].ctypes.data)
    assert len(addresses) == 1


def test_an_array_in_the_workspace_is_not_copied_and_lasts_while_either_end_holds_it(ends):
    trainer, worker = ends
    (room := worker.room(600_000))[:] = 1
    (arrived,) = passed([room[1000:]], worker, trainer)
    room[-1] = 2  # which only a test may do
    assert arrived[-1] == 2
    del room
    passed(None, trainer, worker)
    assert worker.room(600_000) is None and trainer.room(1) is None
    del arrived
    passed(None, trainer, worker)
    room = worker.room(600_000)
    passed(room, worker, trainer)
    passed(None, trainer, worker)
    assert room is not None and worker.room(600_000) is None


def test_held_arrays_from_the_workspace_never_change(ends):
    (trainer, worker), rng, held = ends, random.Random(1), {}
    for number in range(250):
        sizes = rng.choices([100, 5000, 90_000, 400_000], k=rng.randint(1, 4))
        arrays = [np.empty(size, np.uint8) if (room := worker.room(size)) is None else room for size in sizes]
        for array in arrays:
            array[:] = number
        held[number] = rng.choice(passed(arrays, worker, trainer))
        assert all((array == kept).all() for kept, array in held.items())
        for kept in rng.sample(list(held), rng.randint(0, min(3, len(held)))):
            del held[kept]
        passed(None, trainer, worker)


def test_a_worker_makes_images_where_the_trainer_reads_them(monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (24, 20, 30, 3), np.uint8)
    chain = [vision.RandomResizedCrop(640), vision.Normalize(MEAN, STD), vision.HWC2CHW()]  # one row is over 1 MiB
    distances = []

    def watched(data):
        kind, value = unpacked(data)
        if kind == "done":
            distances.append(value[0].columns["x"][0].pixels.ctypes.data - np.frombuffer(data, np.uint8).ctypes.data)
        return kind, value

    monkeypatch.setattr(executor, "unpacked", watched)
    results = []
    for name in ("inline", "processes"):
        use(name)
        results.append(digests(ds.NumpySlicesDataset({"x": images}).map(chain).batch(3)))
    assert results[0] == results[1]
    assert min(distances) > channel.ARENA // 2


def test_a_memory_map_travels_as_its_place_unless_its_file_was_replaced(tmp_path):
    path, values = tmp_path / "values.npy", np.arange(1 << 20).reshape(-1, 4)
    np.save(path, values)
    part = np.load(path, mmap_mode="r")[::-1][5:, 1:3]
    assert Packed(part).size < 1000 and (channel.copied(part) == values[::-1][5:, 1:3]).all()
    masked = np.ma.array(part, mask=part == 9)
    assert channel.copied(masked).mask.sum() == 1
    path.unlink()
    values[7, 1] = 0
    np.save(path, values)
    values[7, 1] = 29
    assert (channel.copied(part) == values[::-1][5:, 1:3]).all()
