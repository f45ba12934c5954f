"""`feedline run PIPELINE`"""

import argparse
import time
from typing import Any

import feedline
from feedline.cli._pipeline import add_command, load, positive
from feedline.common.progress import Progress
from feedline.ops.formats.output_base import TYPE_OF_ENDING, split_ending


def add(commands: Any) -> None:
    parser = add_command(commands, "run", "read a saved pipeline and print its rate, or store its rows")
    parser.add_argument("--epochs", type=positive, help="how many epochs to read (default: 1)")
    parser.add_argument("--steps", type=positive, help="stop after this many rows or batches")
    parser.add_argument("--workers", type=positive, help="as config.set_num_parallel_workers")
    parser.add_argument("--save", metavar="FILE", help="store one epoch, in the format of its ending or as MindRecord")
    parser.add_argument("--num-files", type=positive, help="with --save: how many files to write (default: 1)")
    parser.add_argument("--rows-per-file", type=positive, help="with --save: end each file after this many rows")
    parser.add_argument("--file-size", type=positive, help="with --save: end each file after this many bytes")
    parser.add_argument("--overwrite", action="store_true", help="with --save: replace files that exist")
    parser.add_argument("--resume", action="store_true", help="with --save: carry on from where it was stopped")
    parser.add_argument(
        "--force", action="store_true", help="with --save: resume, even if input files have been written again"
    )
    parser.set_defaults(run=run)


def _save_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = "num_files", "rows_per_file", "file_size", "overwrite", "resume", "force"
    return {name: value for name in names if (value := getattr(arguments, name))}


def _save(dataset: feedline.Dataset, arguments: argparse.Namespace) -> None:
    kind: Any = TYPE_OF_ENDING.get(split_ending(arguments.save.partition("?")[0])[1].lower(), "mindrecord")
    began = time.perf_counter()
    rows = dataset.take(arguments.steps) if arguments.steps else dataset
    options = _save_options(arguments)
    if options.pop("force", False):
        options["resume"] = "force"
    paths = rows.save(arguments.save, file_type=kind, **options)
    print(f"Saved in {time.perf_counter() - began:.1f} s:", *paths, sep="\n")


def _read(dataset: feedline.Dataset, epochs: int, limit: int | None) -> None:
    """The rate is taken from the first step's arrival, so that it leaves out the start-up. Ctrl-C prints it too."""
    size = -1 if dataset._streamed() else dataset.get_dataset_size()
    total = min(filter(None, (limit, size > 0 and size * epochs)), default=None)
    unit = "batches" if (batched := dataset._batchings() > 0) else "rows"
    began = first = last = time.perf_counter()
    steps = rows = first_rows = 0
    try:
        with (
            dataset.create_tuple_iterator(num_epochs=epochs, output_numpy=True) as iterator,
            Progress("Reading", total, unit) as progress,
        ):
            for values in (values for _ in range(epochs) for values in iterator):
                steps, last = steps + 1, time.perf_counter()
                rows += next((len(value) for value in values if getattr(value, "ndim", 0)), 1) if batched else 1
                if steps == 1:
                    first, first_rows = last, rows
                progress.advance()
                if steps == limit:
                    break
    finally:
        if steps:
            counts = f"{rows:,} rows" + f" in {steps:,} batch{'es' * (steps > 1)}" * batched
            print(f"Read {counts} in {last - began:.2f} s, the first after {first - began:.2f} s.")
        if last > first:
            rate = f"{(rows - first_rows) / (last - first):,.1f} rows/s"
            print(f"From then on: {rate}" + f", {(steps - 1) / (last - first):,.1f} batches/s" * batched + ".")
    if not steps:
        print("The pipeline gives no rows.")


def run(arguments: argparse.Namespace) -> None:
    if arguments.save is None and (given := _save_options(arguments)):
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} and the like need --save.")
    if arguments.save is not None and arguments.epochs:
        raise ValueError("--save stores one epoch, so it cannot be combined with --epochs.")
    if arguments.workers:
        feedline.config.set_num_parallel_workers(arguments.workers)
    if arguments.save is None:
        _read(load(arguments), arguments.epochs or 1, arguments.steps)
    else:
        _save(load(arguments), arguments)
