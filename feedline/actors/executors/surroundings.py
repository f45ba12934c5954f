"""The state of the trainer's process that decides what an op gives, for workers that are not forks of it."""

import importlib
import os
import re
import sys
from typing import Any, NamedTuple

_WORKERS_OWN = re.compile("^RAY_|_NUM_THREADS$|^TOKENIZERS_PARALLELISM$")  # variables that a worker keeps
_PILLOW_SWITCHES = {
    "PIL.Image": ["MAX_IMAGE_PIXELS"],
    "PIL.ImageFile": ["LOAD_TRUNCATED_IMAGES"],
    "PIL.PngImagePlugin": ["MAX_TEXT_CHUNK", "MAX_TEXT_MEMORY"],
    "PIL.GifImagePlugin": ["LOADING_STRATEGY"],
    "PIL.TiffImagePlugin": ["READ_LIBTIFF"],
    "PIL.BmpImagePlugin": ["USE_RAW_ALPHA"],
}


class Surroundings(NamedTuple):
    search_path: list[str]
    folder: str
    environment: dict[str, str]
    switches: list[tuple[str, str, Any]]  # a module, a name in it, and its value

    @classmethod
    def here(cls, environment: bool) -> "Surroundings":
        """The `environment` is left out for other hosts: it describes this one, and may hold secrets."""
        switches = [
            (module, name, getattr(sys.modules[module], name))
            for module, names in _PILLOW_SWITCHES.items()
            for name in names
            if hasattr(sys.modules.get(module), name)
        ]
        search_path = [os.path.abspath(path) for path in sys.path]
        return cls(search_path, os.getcwd(), dict(os.environ) if environment else {}, switches)

    def adopt(self) -> None:
        if self.environment:  # on the trainer's own machine
            sys.path[:0] = self.search_path
            for name in os.environ.keys() - self.environment.keys():
                if not _WORKERS_OWN.search(name):
                    del os.environ[name]
        sys.path[:] = dict.fromkeys(sys.path + self.search_path)
        importlib.invalidate_caches()
        if os.path.isdir(self.folder):
            os.chdir(self.folder)
        os.environ.update(self.environment.items() - os.environ.items())
        for module, name, value in self.switches:
            setattr(importlib.import_module(module), name, value)
