"""`feedline profile SCRIPT [ARGUMENTS]`"""

import argparse
import runpy
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import feedline

_SECONDS = 10.0


def add(commands: Any) -> None:
    parser = commands.add_parser("profile", help="run a script or a saved pipeline, and name its bottleneck")
    parser.add_argument("-o", "--output", type=Path, default=Path("feedline-profile"), metavar="FOLDER",
                        help="where to save the profile and its report (default: %(default)s)")  # fmt: skip
    parser.add_argument("--seconds", type=float, help=f"how long to read a saved pipeline (default: {_SECONDS:.0f})")
    parser.add_argument("program", type=Path, help="a Python script, or a pipeline saved as .json")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    parser.set_defaults(run=run)


def _run_script(script: Path, arguments: list[str]) -> Any:
    """As `python script` would. Returns its exit status."""
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        return end.code
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _read(dataset: "feedline.Dataset", seconds: float) -> None:
    """Epoch after epoch, for some seconds from the first row."""
    deadline = None
    with dataset.create_tuple_iterator(num_epochs=-1, output_numpy=True) as iterator:
        while True:
            for _ in iterator:
                deadline = deadline or time.monotonic() + seconds
                if time.monotonic() >= deadline:
                    return
            if deadline is None or time.monotonic() >= deadline:
                return


def run(arguments: argparse.Namespace) -> Any:
    program, saved = arguments.program, arguments.program.suffix.lower() == ".json"
    if not program.is_file():
        raise FileNotFoundError(f"there is no file {program}.")
    if saved and arguments.arguments:
        raise ValueError(f"a saved pipeline takes no arguments. Put {arguments.arguments[0]} before {program}.")
    if arguments.seconds is not None and not (saved and arguments.seconds > 0):
        raise ValueError("--seconds must be positive, and is for a saved pipeline. Stop a script with Ctrl-C.")
    dataset = feedline.deserialize(json_filepath=str(program)) if saved else None
    folder = arguments.output.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    session = feedline.profile().start()
    try:
        if dataset is None:
            return _run_script(program, arguments.arguments)
        return _read(dataset, arguments.seconds or _SECONDS)
    finally:
        session.stop()
        print(f"{session}\nReport: {session.save(folder)}")
