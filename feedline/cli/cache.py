"""`feedline cache list | clear`."""

import argparse
from typing import Any

from feedline.actors.caches import disk, on_ray
from feedline.actors.executors.ray import cluster
from feedline.common import settings


def add(commands: Any) -> None:
    about = "list or clear cached rows: the spilled ones of this host, and those on the Ray at RAY_ADDRESS"
    parser = commands.add_parser("cache", help=about, description=about)
    parser.add_argument("action", choices=["list", "clear"])
    parser.add_argument("session", nargs="?", type=int, help="a session id; all sessions if not given")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if cluster.named_address():
        cluster.start(settings.current)
    root, session = settings.cache_folder(), arguments.session
    held = disk.usage(root, session) + on_ray.usage(session)
    if arguments.action == "clear":
        disk.clear(root, session)
        on_ray.clear(session)
        print(f"Cleared {sum(one.rows for one in held):,} rows, {sum(one.nbytes for one in held) / 2**20:,.1f} MiB.")
        return
    print(f"{'session':>10} {'rows':>12} {'MiB':>10}  where   what" if held else f"Nothing is cached in {root}.")
    for one in held:
        where = "disk" if one.on_disk else "memory"
        print(f"{one.session:>10} {one.rows:>12,} {one.nbytes / 2**20:>10,.1f}  {where:<7} {one.about}")
