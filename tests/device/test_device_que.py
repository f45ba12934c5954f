import numpy as np
import pytest
import torch
from support import MEAN, STD, firsts, numbers

import feedline as ds
from feedline import vision

EPOCH = [[0, 1], [2, 3], [4]]


def test_it_gives_the_epochs_that_were_sent():
    queue = numbers(5).batch(2).device_que()
    queue.send(2)
    assert isinstance(next(queue)[0], torch.Tensor)
    assert (firsts(queue), firsts(queue), len(queue)) == (EPOCH[1:], EPOCH, 3)
    with pytest.raises(RuntimeError, match="all its epochs"):
        next(queue)
    queue.send(1)
    assert firsts(queue) == EPOCH


def test_without_epoch_ends_one_loop_takes_all_epochs():
    queue = numbers(5).batch(2).device_que(send_epoch_end=False)
    queue.send(3)
    assert firsts(queue) == EPOCH * 3
    assert firsts(numbers(1).batch(2, True).device_que(send_epoch_end=False)) == []


def test_stopping_and_continuing_loses_nothing():
    queue = numbers(20).device_que()
    seen = [next(queue)[0].item()]
    queue.stop_send()
    with pytest.raises(RuntimeError, match="stopped"):
        seen.extend(x.item() for (x,) in queue)
    assert len(seen) <= 4
    queue.continue_send()
    assert seen + firsts(queue) == list(range(20))
    queue.release()
    with pytest.raises(RuntimeError, match="released"):
        next(queue)


def test_data_info_describes_each_batch_in_turn():
    images = ds.NumpySlicesDataset({"image": np.zeros((7, 4, 5, 3), np.uint8), "label": np.arange(7)})
    chain = [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    queue = images.map(chain, offload=True).batch(3).device_que(create_data_info_queue=True)
    queue.send(1)
    for rows in (3, 3):
        assert queue.get_data_info() == ([np.float32, np.int64], [[rows, 3, 4, 5], [rows]])
    with pytest.raises(RuntimeError, match="Take one first"):
        queue.get_data_info()
    next(queue)
    assert queue.get_data_info()[1] == [[1, 3, 4, 5], [1]]


def test_data_info_raises_the_pipelines_error():
    with pytest.raises(ds.OpError, match="ZeroDivisionError"):
        numbers(3).map(lambda x: 1 // 0).device_que(create_data_info_queue=True).get_data_info()


def test_a_state_moves_a_queue():
    queue, other = numbers(5).batch(2).device_que(), numbers(5).batch(2).device_que()
    next(queue)
    other.send()
    other.load_state_dict(queue.state_dict())
    assert firsts(other) == EPOCH[1:]


def test_refusals():
    with pytest.raises(TypeError, match="send_epoch_end"):
        numbers(3).device_que(1)
    with pytest.raises(RuntimeError, match="missing"):
        numbers(3).device_que(device_id=99)
    with pytest.raises(ValueError, match="num_epochs"):
        numbers(3).device_que().send(0)
    with pytest.raises(RuntimeError, match="create_data_info_queue"):
        numbers(3).device_que().get_data_info()


@pytest.mark.skipif(torch.accelerator.current_accelerator() is not None, reason="PyTorch has an accelerator")
def test_running_on_the_cpu_is_not_silent(caplog):
    numbers(3).device_que()
    assert "stay on the CPU" in caplog.text
