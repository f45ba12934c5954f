"""Whole image chains on a device, with PyTorch's CPU as that device. tests/gpu has the same checks for a real one."""

import numpy as np
import offload_support as offload
import pytest
import torch
from support import digests, use

import feedline as ds
from feedline import vision
from feedline.device import torch_backend
from feedline.ops.transforms.vision.offloading import Unedited


@pytest.fixture
def sent(monkeypatch):
    """Whether each row that the device made came to it as a file."""
    found, on_torch = [], Unedited.on_torch
    monkeypatch.setattr(
        Unedited,
        "on_torch",
        lambda _, rows, device: found.extend(row.data.ndim == 1 for row in rows) or on_torch(rows, device),
    )
    return found


@pytest.mark.parametrize("name", offload.CHAINS)
def test_each_image_is_near_the_hosts(name, sent):
    use("inline")
    assert offload.check_near_the_host("cpu", name) < 1
    assert sum(sent[:12]) == (0 if name == "partly" else 9)


def test_mixed_batches_from_any_host(host):
    offload.check_near_the_host("cpu", "dino", mixed=True)


def test_any_workers_and_a_resume_give_the_same_pixels():
    use("processes")
    offload.check_exact_for_any_workers_and_after_a_resume("cpu")


def test_a_damaged_file_is_named_or_skipped(tmp_path):
    offload.check_damaged_files("cpu", tmp_path)


def test_the_host_takes_over_from_a_decoder_that_refuses(monkeypatch, caplog):
    def refuse(files, device):
        raise RuntimeError("status 4")

    monkeypatch.setattr(torch_backend, "_jpeg_decoder", lambda: refuse)
    offload.check_near_the_host("cpu", "train")
    assert "so the host decoded it: status 4" in caplog.text


def test_without_a_pytorch_device_the_pixels_are_the_hosts():
    expected = digests(offload.pipeline("dino", True, offload=False))
    assert digests(offload.pipeline("dino", True)) == expected
    batches = list(offload.pipeline("dino", True).to_device("cpu", "numpy"))
    np.testing.assert_equal(batches[0][0], np.asarray(next(iter(offload.pipeline("dino", True, offload=False)))[0]))


def test_auto_offload_takes_the_same_path(sent):
    expected = offload.arrays(offload.pipeline("train").to_device("cpu"))
    sent.clear()
    ds.config.set_auto_offload(True)
    np.testing.assert_equal(offload.arrays(offload.pipeline("train", offload=None).to_device("cpu")), expected)
    assert any(sent)
    floats = ds.NumpySlicesDataset({"x": np.ones((2, 4, 4, 3), np.float32)}).map(
        [vision.Resize(2), vision.Rescale(2, 0)]
    )
    assert torch.equal(next(iter(floats.map(abs).batch(2).to_device("cpu")))[0], torch.full((2, 2, 2, 3), 2.0))
    assert torch.equal(next(iter(floats.batch(2).to_device("cpu")))[0], torch.full((2, 2, 2, 3), 2.0))


def test_explain_and_the_profile_show_the_devices_part():
    assert offload.pipeline("train", mixed=True).explain().split("\ndevice: ")[1].splitlines()[1:] == [
        "  Decode+RandomResizedCrop+RandomHorizontalFlip on image",
        "  Normalize+HWC2CHW+RandomErasing on image",
        "  RandomChoice on image",
    ]
    partly = offload.pipeline("partly").explain()
    assert (
        "map(fused[Decode+RandomResizedCrop+RandAugment])" in partly and "  RandomCrop+RandomColorAdjust on" in partly
    )
    assert "RandAugment and the steps before it stay on the host, as it has no device form" in partly
    with ds.profile() as profile:
        offload.arrays(offload.pipeline("dino").to_device("cpu"))
    assert [op["name"] for op in profile.summary()["ops"] if op["device_seconds"] > 0] == ["push"]
    assert "on the device" in str(profile)


def test_a_map_with_nothing_to_offload_is_refused():
    with pytest.raises(ValueError, match="offload=True needs a map that ends in"):
        digests(ds.NumpySlicesDataset({"x": np.ones((2, 4, 4, 3), np.uint8)}).map(vision.Equalize(), offload=True))
