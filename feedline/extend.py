"""Sources and transforms of your own that run as the built-in ones do, and the check that they keep the guarantees."""

from feedline.api.contract import check_contract
from feedline.api.sources.custom import CustomDataset
from feedline.api.sources.per_file import PerFileDataset
from feedline.blocks.keys import Rng
from feedline.common.checks import Rule, above, at_least, between, checked
from feedline.common.extras import import_extra
from feedline.ops.extensions import FileReader, Source, Transform
from feedline.ops.per_file.opening import as_file, open_path

__all__ = [
    "CustomDataset",
    "FileReader",
    "PerFileDataset",
    "Rng",
    "Rule",
    "Source",
    "Transform",
    "above",
    "as_file",
    "at_least",
    "between",
    "check_contract",
    "checked",
    "import_extra",
    "open_path",
]
