"""The packages that only some users need."""

import importlib
from typing import Any


def import_extra(name: str, extra: str, project: str = "feedline") -> Any:
    """Import a package, or raise `ModuleNotFoundError` with the extra of a project that installs it.

    Call it in `prepare` too, so that a missing package fails when the pipeline is built, and not as a bad row.
    """
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"This needs the package {name}: pip install '{project}[{extra}]'.") from error
