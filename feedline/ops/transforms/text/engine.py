"""The `tokenizers` package behind one interface. Version 1 is a new API, and `transformers` still requires 0.x."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.ops.transforms.text.common import library


class Engine:
    """A `tokenizers.Tokenizer`, ready to encode. It never pads, and cuts only to `max_length`."""

    def __init__(self, tokenizer: Any, max_length: int | None = None) -> None:
        package = library("tokenizers")
        if hasattr(tokenizer, "compile"):
            if os.environ.get("TOKENIZERS_PARALLELISM") == "false":
                package.set_max_threads(1)
            tokenizer.padding, tokenizer.truncation = None, package.Truncation(max_length) if max_length else None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.enable_truncation(max_length) if max_length else tokenizer.no_truncation()
        # One text a call: a batch would start a pool of threads, and the pipeline already fills the cores.
        self._encode = tokenizer.encode
        self._is_compiled = not hasattr(tokenizer, "no_padding")
        self.token_to_id = tokenizer.token_to_id

    def ids(self, text: str) -> list[int]:
        """A text's ids, with no special tokens added."""
        return self._encode(text, add_special_tokens=False).ids

    def array(self, encoding: Any, field: str = "ids") -> np.ndarray:
        """An encoding's `ids` or `type_ids`, as int64."""
        if self._is_compiled:
            return np.from_dlpack(getattr(encoding, f"{field}_dlpack"))
        return np.array(getattr(encoding, field), np.int64)

    def encode(self, texts: Sequence[str], specials: bool) -> Any:
        """The `ids` and `type_ids` of one text or of a pair."""
        arguments = [texts] if len(texts) == 2 and self._is_compiled else texts
        return self._encode(*arguments, add_special_tokens=specials)
