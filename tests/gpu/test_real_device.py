"""What only a real accelerator can show. `make test-gpu` runs these."""

import json

import numpy as np
import offload_support as offload
import pytest
import torch
from support import MEAN, STD, numbers

import feedline as ds
from feedline import vision

DEVICE = torch.accelerator.current_accelerator(check_available=True)
pytestmark = pytest.mark.skipif(DEVICE is None, reason="NOT CHECKED: PyTorch finds no GPU or other accelerator")


def large_batches(count):
    """Batch i is 16 MB of the number i."""
    return numbers(4 * count).map(lambda x: np.full(1 << 20, x // 4, np.int32)).batch(4)


def keep_busy(products=4):
    work = torch.ones(4096, 4096, device=DEVICE)
    for _ in range(products):
        work @ work


def test_fifty_held_batches_stay_as_they_are_while_more_arrive(host):
    loader = large_batches(100).to_device(DEVICE)
    held = [batch for index, (batch,) in enumerate(loader) if index < 50]
    assert {batch.device.type for batch in held} == {DEVICE.type}
    assert [(batch.min().item(), batch.max().item()) for batch in held] == [(i, i) for i in range(50)]


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_dropped_batch_is_not_reused_while_the_trainers_stream_lags(own_stream):
    found = []
    with torch.Stream(DEVICE) if own_stream else torch.accelerator.current_stream():
        for (batch,) in large_batches(60).to_device(DEVICE):
            keep_busy(10)
            found.append(torch.stack([batch.min(), batch.max()]))
    torch.accelerator.synchronize()
    assert torch.stack(found).tolist() == [[i, i] for i in range(60)]


@pytest.mark.skipif(DEVICE is not None and DEVICE.type != "cuda", reason="it reads CUDA's trace")
def test_copies_are_from_pinned_memory_and_overlap_compute(tmp_path):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in large_batches(30).to_device(DEVICE):
            keep_busy(40)
            torch.accelerator.current_stream().synchronize()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    copies = [event for event in events if event.get("cat") == "gpu_memcpy" and "HtoD" in event["name"]]
    kernels = [(event["ts"], event["ts"] + event["dur"]) for event in events if event.get("cat") == "kernel"]
    assert len(copies) >= 30 and all("Pinned" in copy["name"] for copy in copies)
    hidden = [any(start < copy["ts"] + copy["dur"] and copy["ts"] < end for start, end in kernels) for copy in copies]
    assert sum(hidden) >= len(copies) / 2


def test_the_image_job_equals_the_hosts(photos, host):
    def build():
        chain = [vision.Decode(), vision.RandomResizedCrop(32), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
        return ds.ImageFolderDataset(photos).map(chain, "image").batch(5)

    for found, expected in zip(build().device_que(), build(), strict=True):
        for tensor, array in zip(found, expected):
            assert tensor.device.type == DEVICE.type and tensor.is_contiguous()
            np.testing.assert_array_equal(tensor.cpu().numpy(), array.asnumpy(), strict=True)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", offload.CHAINS)
def test_offloaded_images_are_near_the_hosts(name, mixed, caplog):
    offload.check_near_the_host(DEVICE, name, mixed)
    assert "so the host decoded it" not in caplog.text


def test_offloaded_images_are_exact_for_any_workers_and_after_a_resume(host):
    offload.check_exact_for_any_workers_and_after_a_resume(DEVICE)


def test_a_damaged_file_is_named_or_skipped(tmp_path):
    offload.check_damaged_files(DEVICE, tmp_path)


def test_offloaded_batches_that_are_kept_under_load_stay_as_they_are():
    expected, kept = offload.arrays(offload.pipeline("dino", True).repeat(17).to_device(DEVICE)), []
    for batch in offload.pipeline("dino", True).repeat(17).to_device(DEVICE):
        keep_busy(10)
        kept.append(batch)
    np.testing.assert_equal(offload.arrays(kept), expected)


def test_the_profile_has_the_devices_time():
    with ds.profile() as profile:
        offload.arrays(offload.pipeline("dino").repeat(5).to_device(DEVICE))
    assert sum(op["device_seconds"] for op in profile.summary()["ops"]) > 0


@pytest.mark.skipif(DEVICE is not None and DEVICE.type != "cuda", reason="it captures CUDA graphs")
def test_a_graph_can_be_captured_while_batches_arrive():
    static, found = torch.zeros(4, 1 << 20, dtype=torch.int32, device=DEVICE), []
    for (batch,) in large_batches(30).to_device(DEVICE):
        static.copy_(batch)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = static + 1
        graph.replay()
        found.append(result.max().item())
    assert found == list(range(1, 31))


@pytest.mark.skipif(DEVICE is not None and DEVICE.type != "cuda", reason="replicas are given CUDA devices")
@pytest.mark.parametrize("executor", ["inline", "processes"])
def test_a_model_gets_its_gpu_although_the_trainer_uses_cuda(executor):
    """No Ray is started."""
    if executor == "processes":
        pytest.importorskip("ray.cloudpickle", reason="NOT CHECKED: a model reaches its processes by Ray's pickler")

    class Tripler:
        def __init__(self):
            self.factor = torch.tensor(3, device="cuda")

        def __call__(self, x):
            seen = f"{torch.cuda.device_count()} {torch.cuda.get_device_properties(0).uuid}"
            return torch.from_numpy(x).cuda() * self.factor, [seen] * len(x)

    keep_busy(1)
    ds.config.set_executor(executor)
    count = torch.cuda.device_count()
    visible = count if executor == "inline" else 1
    rows = numbers(100).map(Tripler, "x", ["x", "seen"], 2 * count, batch_size=8, num_gpus=0.5)
    values, seen = zip(*((int(x), str(seen)) for x, seen in rows))
    assert values == tuple(range(0, 300, 3))
    assert set(seen) <= {f"{visible} {torch.cuda.get_device_properties(index).uuid}" for index in range(count)}
    with pytest.raises(ds.OpError, match=f"it has {count} GPU"):
        next(iter(numbers(9).map(Tripler, "x", ["x", "seen"], num_gpus=count + 1)))
