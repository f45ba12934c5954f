"""Sources and transforms of your own that run as the built-in ones do, and the check that they keep the guarantees."""

from feedline.api.contract import check_contract
from feedline.api.sources.custom import CustomDataset
from feedline.blocks.keys import Rng
from feedline.common.checks import Rule, at_least, between
from feedline.ops.extensions import Source, Transform

__all__ = ["CustomDataset", "Rng", "Rule", "Source", "Transform", "at_least", "between", "check_contract"]
