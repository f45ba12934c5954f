"""`feedline preview PIPELINE`"""

import argparse
from typing import Any

from feedline.cli._pipeline import add_command, load, positive

_OPTIONS = ("count", "size", "image_column", "box_column", "label_column", "box_format")


def add(commands: Any) -> None:
    parser = add_command(commands, "preview", "draw a saved pipeline's first images, with their boxes and labels")
    parser.add_argument("-o", "--output", default="preview.png", metavar="FILE", help="default: %(default)s")
    parser.add_argument("--count", type=positive, help="how many images (default: 16)")
    parser.add_argument("--size", type=positive, help="each image's longer side, in pixels (default: 224)")
    for kind in ("image", "box", "label"):
        parser.add_argument(f"--{kind}-column", metavar="NAME", help="default: found by its name and shape")
    parser.add_argument("--box-format", choices=["xywh", "xyxy", "cxcywh"], help="default: xywh")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    given = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    load(arguments).preview(arguments.output, **given)
    print(f"Wrote {arguments.output}")
