"""The fused kernel and the tail give the values of the plain transforms, whatever the chain."""

import gc
import random

import numpy as np
import pytest
from support import MEAN, STD, digests, encode, picture, rows, use, write_photos

import feedline as ds
from feedline import transforms, vision
from feedline.blocks.deferred import Deferred
from feedline.ops import maps
from feedline.ops.transform import REGISTRY
from feedline.ops.transforms.vision.edit import is_editing
from feedline.ops.transforms.vision.kernel import SeekIndex
from feedline.vision import Border, Inter

EXAMPLES = [kind(**kind.example) for kind in REGISTRY if kind.__name__ in vision.__all__ and kind.sample == "image"]
EDITORS = [one for one in EXAMPLES if is_editing(one) and not one.gives_pil and one.name != "Grayscale"]
CLIP = np.stack([picture(20, 24, seed) for seed in range(3)])


def random_step(rng):
    size, inter = (rng.randint(30, 60), rng.randint(30, 60)), rng.choice(list(Inter))
    return rng.choice(
        [
            vision.RandomResizedCrop(
                size, interpolation=inter, antialias=inter != Inter.NEAREST and rng.random() < 0.5
            ),
            vision.RandomScale(interpolation=inter),
            vision.RandomCrop(size, rng.randint(0, 9), True, (1, 2, 3), rng.choice(list(Border))),
            vision.RandomRotation(90, rng.choice([Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC]), rng.random() < 0.5),
            vision.RandomHorizontalFlip(),
            transforms.RandomApply(rng.sample(EDITORS, 2)),
            *rng.sample(EDITORS, 4),
        ]
    )


def outcome(dataset):
    try:
        return digests(dataset)
    except ds.OpError as error:
        return str(error).split(" (")[0], str(error).split(": ", 1)[1]


@pytest.mark.parametrize("start", ["arrays", "files", "pil"])
def test_random_chains(start):
    rng, worked = random.Random(start), 0
    images = [picture(rng.randint(30, 70), rng.randint(30, 70), seed) for seed in range(5)]
    files = [encode(image, "PNG" if index == 2 else "JPEG") for index, image in enumerate(images)]
    source = ds.NumpySlicesDataset({"x": images if start == "arrays" else files}, shuffle=False)
    for case in range(30):
        chain = [vision.Decode(start == "pil")] * (start != "arrays") + [
            random_step(rng) for _ in range(rng.randint(1, 5))
        ]
        results = []
        for fusion in (True, False):
            use("inline", fusion)
            results.append(outcome(source.map(chain)))
        assert results[0] == results[1], (case, chain)
        worked += isinstance(results[0], list)
    assert worked > 12


ENDINGS = {
    "torchvision": [
        vision.ToTensor(),
        vision.Normalize([0.5], [0.2], False),
        vision.RandomErasing(0.7, value="random"),
    ],
    "cut_out": [vision.Normalize(MEAN, STD), vision.CutOut(30, 2), vision.HWC2CHW()],
    "half": [vision.Rescale(1 / 127.5, -1), transforms.TypeCast(np.float16)],
}
MIXES = [vision.MixUpBatch(0.8), vision.CutMixBatch(vision.ImageBatchFormat.NCHW, prob=0.7)]


@pytest.fixture
def crossing(monkeypatch):
    """The bytes of each value of the column "x" that leaves a map."""
    sizes, apply = [], maps.Apply.apply

    def watched(self, block, context):
        made = apply(self, block, context)
        sizes.extend(value.held_bytes if isinstance(value, Deferred) else value.nbytes for value in made.columns["x"])
        return made

    monkeypatch.setattr(maps.Apply, "apply", watched)
    return sizes


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", ENDINGS)
def test_only_uint8_leaves_the_maps(name, mixed, crossing):
    images = np.stack([picture(80, 96, seed) for seed in range(12)])
    results = []
    for fusion in (False, True):
        use("inline", fusion)
        crossing.clear()
        dataset = ds.NumpySlicesDataset({"x": images, "y": np.eye(12, dtype="f4")}).map(ENDINGS[name], "x").batch(4)
        mix = transforms.RandomChoice(MIXES) if name != "half" else MIXES[0]
        results.append(digests(dataset.map(mix, ["x", "y"]) if mixed else dataset))
    assert results[0] == results[1]
    assert set(crossing) == {images[0].nbytes, images[:4].nbytes if mixed else images[0].nbytes}


def test_deferred_rows_cross_processes_and_share_a_batch_with_finished_ones(host):
    images = [picture(80, 96, seed).astype(np.float32 if seed % 3 else np.uint8) for seed in range(6)]
    dataset = ds.NumpySlicesDataset({"x": images}, shuffle=False).map([vision.Normalize(MEAN, STD), vision.HWC2CHW()])
    expected = ((np.stack(images) - np.float32(MEAN)) / np.float32(STD)).transpose(0, 3, 1, 2)
    for batched in (dataset.batch(3), dataset.batch(3).rename("x", "y"), dataset.batch(1).batch(3)):
        np.testing.assert_array_equal(
            np.concatenate([x for (x,) in batched]).reshape(expected.shape), expected, strict=True
        )


def test_deferred_rows_of_two_sizes_are_named():
    dataset = ds.NumpySlicesDataset({"x": [picture(80, 96), picture(81, 96)]}, shuffle=False).map(vision.ToTensor())
    with pytest.raises(
        ds.OpError, match=r'"x" holds float32 of shape \(3, 80, 96\) and float32 of shape \(3, 81, 96\)'
    ):
        rows(dataset.batch(2))


@pytest.mark.parametrize("fusion", [True, False])
def test_a_clips_frames_share_each_draw(fusion):
    use("inline", fusion)
    for chain in [[one] for one in EDITORS if not getattr(one, "inplace", False)] + list(ENDINGS.values()):
        clip = CLIP.repeat(4, 1).repeat(4, 2) if len(chain) > 1 else CLIP
        whole, *frames = (rows(ds.NumpySlicesDataset({"x": [value]}).map(chain))[0]["x"] for value in (clip, *clip))
        assert np.array_equal(whole, np.stack(frames)), chain


@pytest.mark.parametrize(
    ("chain", "remark"),
    [
        ([vision.Decode(), vision.RandomResizedCrop(8), vision.RandAugment(), *ENDINGS["torchvision"]], None),
        ([vision.Decode(True), vision.Resize(8), vision.ToNumpy(), vision.RandomColor(), vision.ToTensor()], None),
        ([vision.Decode(True), vision.Resize(8), vision.RandomColor()], "RandomColor gets a PIL image"),
        ([vision.Decode(), np.fliplr, vision.Resize(8)], "Decode makes whole images"),
        ([vision.Decode(), vision.Resize(8), vision.ToTensor(), np.fliplr], "ToTensor is not in the tail"),
        ([vision.Decode(), vision.Resize(8), vision.RgbToHsv(True)], "RgbToHsv runs row by row"),
    ],
)
def test_explain_names_what_left_the_fast_path(photos, chain, remark):
    found = [line for line in ds.ImageFolderDataset(photos).map(chain).explain().splitlines() if "slower:" in line]
    assert [remark in line for line in found] == [True] * bool(remark)


def test_the_seek_index_lasts_from_one_loop_to_the_next_and_workers_fill_it(tmp_path):
    use("processes")
    chain = [vision.Decode(), vision.RandomResizedCrop(8)]
    dataset = ds.ImageFolderDataset(write_photos(tmp_path, 4, size=(203, 301))).map(chain).map(abs, "label")
    words_in_use = SeekIndex.of(chain[0]).memory[:8].view(np.uint64).item()
    rows(dataset)
    gc.collect()
    assert SeekIndex.shared().memory[:8].view(np.uint64).item() > words_in_use


def test_a_users_subclass_keeps_its_own_apply():
    class Dimmed(vision.HorizontalFlip):
        def apply(self, image, rng):
            return super().apply(image, rng) // 2

    use("inline")
    (row,) = rows(ds.NumpySlicesDataset({"x": CLIP[:1]}).map([vision.Invert(), Dimmed()]))
    assert np.array_equal(row["x"], (255 - CLIP[0])[:, ::-1] // 2)
