"""The `datasets` library under `feedline.torch.DataLoader`."""

import datasets
import pytest
from torch.utils import data
from torch_support import described

from feedline.torch import DataLoader


@pytest.mark.parametrize(("streams", "workers"), [(False, 2), (True, 0), (True, 2)])
def test_its_batches_are_pytorchs_and_resume(streams, workers):
    def built(kind):
        rows = datasets.Dataset.from_dict({"x": range(20), "text": list(map(str, range(20)))})
        return kind((rows.to_iterable_dataset(4) if streams else rows).with_format("torch"), 3, num_workers=workers)

    expected, loader = list(map(described, built(data.DataLoader))), built(DataLoader)
    taken = [described(batch) for _, batch in zip(range(3), loader)]
    (resumed := built(DataLoader)).load_state_dict(loader.state_dict())
    assert taken + list(map(described, resumed)) == expected
