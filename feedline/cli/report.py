"""`feedline report FOLDER`"""

import argparse
from pathlib import Path
from typing import Any


def add(commands: Any) -> None:
    parser = commands.add_parser("report", help="print a saved profile, and draw its report for all ranks")
    parser.add_argument("folder", type=Path, help="where the profile was saved")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from feedline.profiling import files, report, summary

    path = report.write(arguments.folder)
    records = files.load(arguments.folder)
    for record in records:
        print(f"Rank {record['rank']}\n" * (len(records) > 1) + summary.table(summary.summarize(record)) + "\n")
    print(f"Report: {path}")
