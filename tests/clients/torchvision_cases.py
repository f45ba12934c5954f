"""Compiled transforms beside torchvision's. `test_cases.py` runs this file where torchvision is installed."""

import functools
import itertools
import pickle

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image, ImageOps
from support import encode, picture, write_photos
from torch.utils import data
from torchvision import datasets, transforms, tv_tensors
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from feedline.ops.transforms.vision import like_torchvision
from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WHOLE = "Whole batches are compiled"
both = pytest.mark.parametrize("T", [transforms, v2], ids=["v1", "v2"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """JPEGs of several sizes, and files of other formats and modes."""
    root = write_photos(tmp_path_factory.mktemp("folder"), 8)
    image = Image.fromarray(picture(37, 29))
    odd = {"grey.jpg": image.convert("L"), "cmyk.jpg": image.convert("CMYK"), "alpha.png": image.convert("RGBA")}
    odd |= {"palette.png": image.convert("P"), "bits.bmp": image.convert("1"), "lossy.webp": image}
    odd["deep.png"] = Image.fromarray(picture(37, 29)[..., 0].astype(np.uint16) * 2)
    for name, one in odd.items():
        one.save(root / "class1" / name)
    (exif := Image.Exif())[0x0112] = 6
    image.save(root / "class2/turned.jpg", exif=exif, progressive=True)
    return root


@pytest.fixture(scope="module")
def one_photo(tmp_path_factory):
    (root := tmp_path_factory.mktemp("one") / "a").mkdir()
    (root / "a.jpg").write_bytes(encode((picture(40, 52, 3) * 0.8 + 20).astype(np.uint8), quality=95))
    return root.parent


def assert_same_batches(dataset, *words, batch_size=5, **options):
    ours = DataLoader(dataset, batch_size, **options)
    assert all(word in ours.explain() for word in words), ours.explain()
    options.pop("compile", None)
    for mine, theirs in zip(ours, data.DataLoader(dataset, batch_size, **options), strict=True):
        assert type(mine) is type(theirs) and list(map(type, mine)) == list(map(type, theirs))
        torch.testing.assert_close(mine, theirs, rtol=0, atol=1e-6)


FIXED = {
    "evaluation": lambda T: [T.Resize(32), T.CenterCrop(27), T.ToTensor(), T.Normalize(MEAN, STD)],
    "bicubic": lambda T: [T.Resize([70], Mode.BICUBIC), T.CenterCrop((64, 33)), T.PILToTensor()],
    "lanczos": lambda T: [T.Resize((20, 31), Mode.LANCZOS), T.PILToTensor(), T.ConvertImageDtype(torch.float32)],
    "nearest": lambda T: [T.Resize((20, 31), Mode.NEAREST), T.ToTensor(), T.Normalize(0.5 * torch.ones(1), [2])],
    "padded crop": lambda T: [T.CenterCrop((52, 62)), T.Resize((9, 9)), T.ToTensor()],
    "flips": lambda T: [T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1), T.CenterCrop(21), T.ToTensor()],
    "pads": lambda T: [T.Pad((1, 2, 3, 4), (9, 8, 7)), T.Pad([5, 2], 0, "reflect"), T.Resize((40, 40)), T.ToTensor()],
    "edges": lambda T: [T.Pad(3, 0, "edge"), T.Pad([2], 0, "symmetric"), T.Resize((40, 40)), T.ToTensor()],
    "grey": lambda T: [T.Grayscale(), T.Resize((8, 8)), T.ToTensor(), T.Normalize([0.5], [0.5])],
    "three greys": lambda T: [T.Compose([T.Grayscale(3), T.Resize((8, 8))]), T.ToTensor()],
    "tones": lambda T: [T.CenterCrop(25), T.RandomAutocontrast(1), T.RandomSolarize(99, 1), T.RandomPosterize(5, 1),
                        T.RandomInvert(1), T.RandomEqualize(1), T.Resize(20), T.ToTensor()],
    "turn": lambda T: [T.RandomRotation((20, 20), Mode.BILINEAR, fill=7), T.CenterCrop(25), T.ToTensor()],
    "tensor crop": lambda T: [T.PILToTensor(), T.CenterCrop(25), T.RandomHorizontalFlip(1)],
}  # fmt: skip
FIXED_V2 = [
    [v2.RGB(), v2.Resize((9, 9)), v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)],
    [v2.ToImage(), v2.CenterCrop(9), v2.ToDtype(torch.float32), v2.Normalize([99] * 3, [50] * 3), v2.ToPureTensor()],
]


@both
@pytest.mark.parametrize("name", FIXED)
def test_a_deterministic_chain_gives_torchvisions_values(T, name, folder):
    dataset = datasets.ImageFolder(folder, T.Compose(FIXED[name](T)))
    assert_same_batches(dataset, WHOLE)
    assert_same_batches(dataset, "batch_size is None", batch_size=None)


@pytest.mark.parametrize("chain", FIXED_V2)
def test_the_images_of_v2(chain, folder):
    dataset = datasets.ImageFolder(folder, v2.Compose(chain))
    assert_same_batches(dataset, WHOLE)
    assert_same_batches(dataset, batch_size=None)


RANDOM = {
    "RandomResizedCrop": lambda T: [T.RandomResizedCrop(16, (0.2, 1), (0.5, 2), Mode.BICUBIC)],
    "crop that never fits": lambda T: [T.RandomResizedCrop(16, (0.9, 1), (3, 4)), T.RandomHorizontalFlip(0.2)],
    "RandomCrop": lambda T: [T.RandomCrop((30, 50), (1, 2, 9, 14), fill=200), T.RandomVerticalFlip(0.3)],
    "pad_if_needed": lambda T: [T.RandomCrop(48, pad_if_needed=True)],
    "ColorJitter": lambda T: [T.ColorJitter(0.4, 0.5, (0.2, 1.2), (-0.05, 0.2))],
    "RandomGrayscale": lambda T: [T.RandomGrayscale(0.3)],
    "sharpness": lambda T: [T.RandomAdjustSharpness(4, 0.7)],
    "GaussianBlur": lambda T: [T.GaussianBlur((3, 9), (0.3, 3))],
    "RandomRotation": lambda T: [T.RandomRotation((-10, 50))],
    "holders": lambda T: [T.RandomApply([T.ColorJitter(0.5), T.RandomHorizontalFlip()], 0.3),
                          T.RandomChoice([T.RandomInvert(1), T.RandomCrop((40, 52), 9)]),
                          T.RandomOrder([T.RandomSolarize(99, 1), T.RandomPosterize(2, 1)])],
    "TrivialAugmentWide": lambda T: [T.TrivialAugmentWide(interpolation=Mode.BILINEAR)],
    "RandAugment": lambda T: [T.RandAugment(2, 20, fill=99)],
    "AutoAugment": lambda T: [T.AutoAugment(T.AutoAugmentPolicy.SVHN)],
    "on tensors": lambda T: [T.PILToTensor(), T.RandomResizedCrop(24), T.TrivialAugmentWide(),
                             T.ConvertImageDtype(torch.float32)],
    "RandomErasing": lambda T: [T.ToTensor(), T.RandomErasing(0.8, (0.05, 0.3), (0.1, 9), 1)],
    "noise": lambda T: [T.ToTensor(), T.Normalize(MEAN, STD), T.RandomErasing(value="random")],
}  # fmt: skip


def features(loader):
    """For each sample: its mean in each cell of a grid, in all, and how rough it is along each axis."""
    images = torch.cat([batch[0] for batch in loader]).double()
    cells = torch.nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)
    rough = [images.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (1, 2, 3)]
    return torch.column_stack([cells, images.mean((1, 2, 3)), *rough]).numpy()


def assert_same_distribution(dataset, count=2000, **options):
    """Kolmogorov and Smirnov's test on each feature, which lets values differ by rounding."""
    torch.manual_seed(0)
    ours = DataLoader(dataset, 100, sampler=[0] * count, **options)
    assert "as written" not in ours.explain(), ours.explain()
    mine, theirs = features(ours), features(data.DataLoader(dataset, 100, sampler=[0] * count, **options))
    rounding = 1.5 * (1 if theirs.max() > 20 else 1 / 255)
    for one, other in itertools.permutations([np.sort(mine, 0).T, np.sort(theirs, 0).T]):
        ahead = [np.arange(count) - np.searchsorted(b, a + rounding) for a, b in zip(one, other)]
        assert np.max(ahead) / count < 2.4 * (2 / count) ** 0.5


@both
@pytest.mark.parametrize("name", RANDOM)
def test_a_random_chain_has_torchvisions_distribution(T, name, one_photo):
    chain = RANDOM[name](T)
    ends = any(isinstance(one, T.ToTensor | T.PILToTensor) for one in chain)
    assert_same_distribution(datasets.ImageFolder(one_photo, T.Compose(chain + [T.ToTensor()] * (not ends))))


def test_that_comparison_tells_a_uniform_ratio_from_a_log_uniform_one(one_photo, monkeypatch):
    monkeypatch.delattr(like_torchvision.RandomErasing, "_ratio")
    with pytest.raises(AssertionError):
        test_a_random_chain_has_torchvisions_distribution(v2, "RandomErasing", one_photo)


@pytest.mark.parametrize("kind", ["TrivialAugmentWide", "RandAugment"])
def test_each_change_of_a_policy_is_torchvisions(kind):
    image = Image.fromarray(picture(40, 52))
    theirs, ours = getattr(transforms, kind)(), getattr(like_torchvision, kind)()
    space = theirs._augmentation_space(31, *[(40, 52)] * (kind == "RandAugment"))
    for (name, (magnitudes, signed)), level in itertools.product(space.items(), [0, 7, 19, 30]):
        ours._draw = lambda rng, change=(name, level / 30): [change]
        mine, amount = ours(np.asarray(image)).astype(int), magnitudes[level].item() if magnitudes.ndim else 0
        apply = functools.partial(transforms.autoaugment._apply_op, image, name, interpolation=Mode.NEAREST, fill=None)
        wrong = [(abs(mine - np.asarray(apply(sign * amount))) > 2).mean() for sign in (1, -1)[: 1 + signed]]
        assert min(wrong) < 0.03, (name, level, wrong)


@pytest.mark.parametrize("interpolation", ["random", "bicubic"])
def test_timms_dataset_and_transforms(interpolation, one_photo, folder):
    chain = timm.data.create_transform(24, is_training=True, interpolation=interpolation, use_prefetcher=True)
    assert_same_distribution(
        timm.data.ImageDataset(str(one_photo), transform=chain), collate_fn=timm.data.loader.fast_collate
    )
    assert_same_batches(timm.data.ImageDataset(str(folder), transform=timm.data.create_transform(24)), WHOLE)


def evaluation(folder, *more, **options):
    return datasets.ImageFolder(folder, v2.Compose([v2.Resize((8, 8)), v2.ToImage(), *more]), **options)


def test_subsets_and_concatenations(folder):
    first, second = data.random_split(evaluation(folder), [0.5, 0.5])
    assert_same_batches(data.Subset(second + evaluation(folder) + first, torch.arange(30, 0, -3)), WHOLE)
    assert_same_batches(first + second, WHOLE, sampler=[-1, 0, 3], batch_size=2)
    assert_same_batches(first + evaluation(folder, v2.RandomInvert(1)), "different transforms", num_workers=1)
    assert_same_batches(first + [(torch.ones(3, 8, 8, dtype=torch.uint8), 0)], "list runs as written", "compiled: ")


def test_other_datasets_of_files(folder):
    (folder.parent / "food-101/meta").mkdir(parents=True)
    (folder.parent / "food-101/images").symlink_to(folder)
    (folder.parent / "food-101/meta/train.json").write_text('{"b": ["class0/000"], "a": ["class1/001", "class2/002"]}')
    assert_same_batches(datasets.Food101(folder.parent, transform=evaluation(folder).transform), WHOLE)


class Preset:
    def __init__(self, chain):
        self.chain = chain

    def __call__(self, img):
        return self.chain(img)


class Doubling(Preset):
    def __call__(self, img):
        return self.chain(img) * 2


class OwnResize(v2.Resize):
    def transform(self, image, params):
        return image.resize((5, 5))


class OwnFolder(datasets.ImageFolder):
    def __getitem__(self, index):
        return super().__getitem__(index)[0], index


class Alternating(datasets.ImageFolder):
    transform = property(lambda self: next(self.chains), lambda self, chains: vars(self).update(chains=chains))


def test_a_transform_that_is_a_property_is_asked_for_each_sample(folder):
    chains = itertools.cycle([v2.Resize((4, 4))] * 2 + [v2.Resize((6, 6))] * 2)  # each sample asks twice
    loader = DataLoader(Alternating(folder, chains), None, sampler=[0, 1])
    assert {image.size for image, _ in loader} == {(4, 4), (6, 6)}


def test_what_is_not_known_runs_as_written_after_what_is(folder):
    def is_image(image):
        assert type(image) is tv_tensors.Image
        return image + 1

    chain, hooked = evaluation(folder).transform, v2.Resize((8, 8))
    hooked.register_forward_hook(lambda module, inputs, image: image.rotate(90))
    for dataset, *words in [
        (evaluation(folder, is_image, v2.CenterCrop(4)), "decoding, Resize, ToImage", "written: is_image, CenterCrop"),
        (evaluation(folder, v2.Resize(4)), "Resize is not compiled where it gets a uint8 tensor"),
        (evaluation(folder, v2.ToDtype(torch.float32), v2.Normalize([-1], [1])), "Normalize has an argument"),
        (evaluation(folder, target_transform=float), "there is a target_transform"),
        (evaluation(folder, loader=lambda path: Image.new("RGB", (9, 9))), "a loader of its own"),
        (datasets.ImageFolder(folder, v2.Compose([v2.CenterCrop(20), ImageOps.exif_transpose, chain])), "as written"),
        (OwnFolder(folder, chain), "a __getitem__ of its own"),
        (datasets.ImageFolder(folder, Preset(chain)), WHOLE),
        (datasets.ImageFolder(folder, Doubling(chain)), "Doubling is not one of torchvision's own"),
        (datasets.ImageFolder(folder, v2.Compose([OwnResize(8), v2.ToImage()])), "as written: OwnResize"),
        (datasets.ImageFolder(folder, v2.Compose([hooked, v2.ToImage()])), "as written: Resize"),
    ]:
        assert_same_batches(dataset, *words)
    assert_same_batches(evaluation(folder), "compile is False", compile=False)
    image, _ = next(iter(DataLoader(datasets.ImageFolder(folder), None)))
    assert image.tobytes() == datasets.ImageFolder(folder)[0][0].tobytes() and image.mode == "RGB"


def test_worker_init_fn_may_change_the_dataset(folder):
    def invert(number):
        data.get_worker_info().dataset.transform.transforms.append(v2.RandomInvert(1))

    def seed_worker(number):
        np.random.seed(torch.initial_seed() % 2**32)

    assert_same_batches(evaluation(folder), "worker_init_fn may change", num_workers=1, worker_init_fn=invert)
    assert_same_batches(evaluation(folder), WHOLE, num_workers=1, worker_init_fn=seed_worker)


def test_each_loop_sees_the_transforms_as_they_are(folder):
    loader = DataLoader(dataset := evaluation(folder), 4, num_workers=1, persistent_workers=True)
    for side in (8, 8, 12):
        dataset.transform.transforms[0] = v2.Resize((side, side))
        assert next(iter(loader))[0].shape == (4, 3, side, side)
    assert next(iter(pickle.loads(pickle.dumps(loader))))[0].shape == (4, 3, 12, 12)


@pytest.mark.parametrize("collate_fn", [None, lambda samples: data.default_collate(samples)])
def test_random_batches_are_the_same_for_any_workers_and_after_a_resume(collate_fn, folder):
    def built(seed, workers):
        torch.manual_seed(seed)
        chain = v2.Compose([v2.RandomResizedCrop(8), v2.TrivialAugmentWide(), v2.ToTensor(), v2.RandomErasing()])
        return DataLoader(datasets.ImageFolder(folder, chain), 4, True, num_workers=workers, collate_fn=collate_fn)

    expected = [*(loader := built(0, 0)), *loader]
    torch.testing.assert_close([*(loader := built(0, 2)), *loader], expected, rtol=0, atol=0)
    next(iter(loader := built(0, 1)))
    state = loader.state_dict()
    (loader := built(1, 2)).load_state_dict(state)
    torch.testing.assert_close([*loader, *loader], expected[1:], rtol=0, atol=0)


@pytest.mark.parametrize("collate_fn", [None, lambda samples: data.default_collate(samples)])
def test_a_bad_file_raises_what_it_does_under_pytorch_and_the_loop_goes_on(collate_fn, tmp_path):
    dataset = evaluation(write_photos(tmp_path, 6, classes=1))
    (tmp_path / "class0/001.jpg").unlink()
    (tmp_path / "class0/002.jpg").write_bytes(b"no image")
    batches = iter(DataLoader(dataset, 1, sampler=[0, 1, 2, 99, 3], num_workers=1, collate_fn=collate_fn))
    next(batches)
    for error in (FileNotFoundError, Image.UnidentifiedImageError, IndexError):
        with pytest.raises(error):
            next(batches)
    assert [torch.equal(images[0], dataset[3][0]) for images, _ in batches] == [True]
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        next(iter(DataLoader(datasets.ImageFolder(tmp_path, v2.ToImage()), 2, sampler=[0, 3])))


@pytest.mark.parametrize("workers", [0, 2])
def test_offloaded_batches_are_near_the_hosts(folder, workers):
    chain = [transforms.RandomResizedCrop(24), transforms.ColorJitter(0.4, 0.4), transforms.ToTensor()]
    photos, found = datasets.ImageFolder(folder, transforms.Compose(chain)), []
    for offload in (None, "cpu"):
        torch.manual_seed(0)
        loader = DataLoader(photos, 4, shuffle=True, num_workers=workers, offload=offload)
        found.append([torch.cat(column) for column in zip(*loader)])
    (images, labels), (offloaded, same_labels) = found
    assert torch.equal(labels, same_labels) and 0 < (images - offloaded).abs().mean((1, 2, 3)).max() <= 2 / 255
    assert "device: " in loader.explain() and "  Decode+RandomResizedCrop" in loader.explain()
    with pytest.raises(ValueError, match=r"(?s)offload needs whole compiled batches.*collate_fn is yours"):
        next(iter(DataLoader(photos, collate_fn=list, offload="cpu")))
