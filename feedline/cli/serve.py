"""`feedline serve PIPELINE --name NAME --world-size N`"""

import argparse
import os
from typing import Any

from feedline.cli._pipeline import add_command, load, positive


def add(commands: Any) -> None:
    parser = add_command(commands, "serve", "run a saved pipeline for the ranks of a job, on the Ray at RAY_ADDRESS")
    parser.add_argument("--name", required=True, help="what the ranks pass to feedline.connect")
    parser.add_argument("--world-size", required=True, type=positive, help="the number of ranks")
    parser.add_argument("--remainder", choices=["drop", "pad"], default="drop",
                        help="what to do with an epoch's incomplete last round (default: %(default)s)")  # fmt: skip
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not os.environ.get("RAY_ADDRESS"):
        raise ValueError("set RAY_ADDRESS to the Ray cluster that the ranks use, or they could not find the server.")
    with load(arguments).serve(arguments.name, arguments.world_size, remainder=arguments.remainder) as server:
        print(f'Serving "{arguments.name}" for a world size of {arguments.world_size}. Ctrl-C stops it.', flush=True)
        server.wait()
