"""The `feedline` command. Each module here is a subcommand, with a function `add(commands)` that declares it."""

import argparse
import importlib
import pkgutil
import sys

import feedline


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="feedline", description="Run, inspect and profile feedline pipelines.")
    parser.add_argument("--version", action="version", version=feedline.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{__name__}.{module.name}").add(commands)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except (OSError, ValueError, RuntimeError) as error:
        print(f"feedline: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            print(note, file=sys.stderr)
        return 130
