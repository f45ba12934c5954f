"""Several views of one image."""

import numpy as np
import pytest
from PIL import Image
from support import MEAN, STD, check_contract, digests, rows, use

import feedline as ds
from feedline import transforms, vision
from feedline.native import _image


def view(size):
    crop = vision.RandomResizedCrop(size, interpolation=vision.Inter.BICUBIC, antialias=True)
    jitter = transforms.RandomApply([vision.RandomColorAdjust(0.4, 0.4, 0.2, 0.1)], 0.8)
    return [crop, jitter, vision.RandomGaussianBlur(9, prob=0.5), vision.Normalize(MEAN, STD), vision.HWC2CHW()]


def dino(photos):
    small = view(16)
    views = vision.MultiView([view(80), small, small])
    return ds.ImageFolderDataset(photos).map([vision.Decode(), views], "image", ["large", "a", "b"]).batch(4)


def test_the_contract(photos):
    check_contract(lambda: dino(photos), varies=True)


def test_each_file_is_decoded_once_and_a_repeated_chain_draws_afresh(photos, monkeypatch):
    use("inline")
    files, edit = [], _image.edit
    monkeypatch.setattr(_image, "edit", lambda jobs, *rest: files.extend(jobs) or edit(jobs, *rest))
    batches = list(dino(photos).create_dict_iterator(num_epochs=1))
    assert [len(views) for _, views in files] == [3] * sum(len(batch["label"]) for batch in batches)
    assert batches[0]["large"].shape == (4, 3, 80, 80) and not np.array_equal(batches[0]["a"], batches[0]["b"])
    assert "Normalize+HWC2CHW on large, fused with the copy" in dino(photos).explain()


@pytest.mark.parametrize("fusion", [True, False])
def test_each_view_is_its_own_chains_result(photos, fusion):
    use("inline", fusion)
    views = vision.MultiView([vision.Crop((1, 2), 9), [vision.Resize((7, 8), vision.Inter.PILCUBIC), np.flipud]])
    views = [
        views,
        vision.MultiView(
            [vision.Crop((1, 2), 9), [vision.Resize((7, 8), vision.Inter.PILCUBIC), vision.VerticalFlip()]]
        ),
    ]
    image = Image.open(min(photos.glob("*/*"))).convert("RGB")
    for one in views:
        row = rows(ds.ImageFolderDataset(photos, shuffle=False, decode=True).map(one, "image", ["a", "b"]))[0]
        assert np.array_equal(row["a"], image.crop((2, 1, 11, 10)))
        assert np.array_equal(row["b"], np.flipud(image.resize((8, 7), Image.BICUBIC)))


def test_fused_equals_plain_when_a_later_map_reads_one_view(photos):
    results = []
    for fusion in (True, False):
        use("inline", fusion)
        results.append(digests(dino(photos).map(lambda batch: batch.sum(), "large")))
    assert results[0] == results[1]


def test_a_failure_names_the_transform_and_the_file(photos):
    dataset = ds.ImageFolderDataset(photos).map([vision.Decode(), vision.MultiView([vision.RandomCrop(999)])])
    with pytest.raises(ds.OpError, match=r"RandomCrop \(map at .*\.jpg.*cannot cut"):
        rows(dataset)
    with pytest.raises(ds.OpError, match="2 values came back"):
        rows(ds.ImageFolderDataset(photos, decode=True).map(vision.MultiView([vision.Resize(9)] * 2)))
