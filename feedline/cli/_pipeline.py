"""What the commands that take a pipeline file share."""

import argparse
from typing import Any

import feedline


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got {text!r}")
    return int(text)


def add_command(commands: Any, name: str, about: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=about, description=about)
    parser.add_argument("pipeline", help="a JSON file from serialize() or to_json(), of feedline or of MindSpore")
    parser.add_argument("--seed", type=int, help="as config.set_seed")
    return parser


def load(arguments: argparse.Namespace) -> feedline.Dataset:
    if arguments.seed is not None:
        feedline.config.set_seed(arguments.seed)
    return feedline.deserialize(json_filepath=arguments.pipeline)
