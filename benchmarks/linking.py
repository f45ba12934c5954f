"""Letting another environment import this one's feedline, without building it again."""

from pathlib import Path


def link_feedline(folder):
    """Fill a folder to put on its path. An editable install keeps the compiled modules apart from the source."""
    import feedline.native

    for package, place in ((feedline, folder / "feedline"), (feedline.native, folder / "feedline/native")):
        place.mkdir(parents=True)
        entries = {entry.name: entry for part in package.__path__ for entry in Path(part).iterdir()}
        for name in entries.keys() - {"native"}:
            (place / name).symlink_to(entries[name])
    return folder
