"""Where a save's files go, and what is there already."""

import filecmp
import os
from typing import Any

from feedline.api.saving.ledger import Cut
from feedline.common.checks import PathLike
from feedline.common.errors import warn_once
from feedline.ops.formats.output_base import TYPE_OF_ENDING, split_ending
from feedline.ops.formats.outputs import OUTPUTS
from feedline.storage.paths import File, Location, locate
from feedline.storage.staging import Staged, hidden_beside, require_free

_FIRST_TYPES = ("mindrecord", "parquet", "tfrecord")  # released programs may save these under the endings of others


class Target:
    """Its methods take the `count` of the files, which leaves out those that only go with another."""

    def __init__(self, file_name: PathLike, file_type: str, cut: Cut, overwrite: bool) -> None:
        self.place = place = locate(file_name)
        if (implied := TYPE_OF_ENDING.get(split_ending(place.name)[1].lower(), file_type)) != file_type:
            misleading = f'save: {place.name} would hold {file_type}. Pass file_type="{implied}".'
            if implied in _FIRST_TYPES or file_type not in _FIRST_TYPES:
                raise ValueError(misleading)
            warn_once(misleading)
        self.output, self.cut, self.overwrite = OUTPUTS[file_type].for_name(place.name), cut, overwrite
        self.arguments = dict(zip(("file_type", "num_files", "rows_per_file", "file_size"), (file_type, *cut)))
        self.bad_rows_file = hidden_beside(place, "bad-rows.jsonl")

    def names(self, count: int) -> list[str]:
        return self.output.names(self.place.name, count, always_numbered=not self.cut.files)

    def paths(self, count: int) -> list[Any]:
        return [(self.place.parent / name).as_given() for name in self.names(count)]

    def named(self, written: list[dict[str, int]]) -> list[Staged]:
        """All the staged files, as the ledger lists them, with their final names."""
        return [
            Staged(staged, name + ending, size)
            for name, sizes in zip(self.names(len(written)), written)
            for ending, (staged, size) in zip(("", *self.output.beside), sizes.items())
        ]

    def present(self, count: int) -> list[File]:
        """The files that have one of the new names, or come from a save under the same name."""
        parent, output = self.place.parent, self.output
        new = {name + ending for name in self.names(count) for ending in ("", *output.beside)}
        present = parent.walk(recursive=False) if parent.is_folder() else []
        return [file for file in present if file.name in new or output.is_earlier(self.place.name, file.name)]

    def old_files(self, count: int, ours: list[Staged]) -> list[Location]:
        """The files that the new ones replace. Refuses them without `overwrite`, but for copies of `ours`."""
        old, copies = self.present(count), {(file.name, file.size) for file in ours}
        require_free("save", [self.place.parent / self.names(count)[0]], overwrite=True)
        if not self.overwrite:
            require_free("save", [file for file in old if (file.name, file.size) not in copies], overwrite=False)
        return list(old)

    def has_already(self, files: list[Staged], folder: Location, old: list[Location]) -> bool:
        """Whether the `old` files on a disk are the very same as the `files` that are staged in `folder`."""
        if self.place.store or {place.name for place in old} != {file.name for file in files}:
            return False
        pairs = (((folder / file.staged).path, (self.place.parent / file.name).path) for file in files)
        return all(os.path.exists(new) and filecmp.cmp(new, present, shallow=False) for new, present in pairs)
