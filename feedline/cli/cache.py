"""`feedline cache list | clear | prune`."""

import argparse
from typing import Any

from feedline.actors.caches import disk, on_ray
from feedline.actors.executors.ray import cluster
from feedline.common import settings
from feedline.storage import pruning
from feedline.storage.disk_cache import INDEXES, UNPACKED


def add(commands: Any) -> None:
    about = "list or clear cached rows, on this host and on the Ray at RAY_ADDRESS; prune indexes and unpacked copies"
    parser = commands.add_parser("cache", help=about, description=about)
    parser.add_argument("action", choices=["list", "clear", "prune"])
    parser.add_argument("session", nargs="?", type=int, help="a session id; all sessions if not given")
    parser.add_argument("--to", metavar="SIZE", help="what prune may leave, such as 0 or 5G; FEEDLINE_CACHE_LIMIT")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.action == "prune":
        deleted, left = pruning.prune(pruning.as_bytes("--to", arguments.to) if arguments.to else pruning.limit())
        print(f"Deleted {deleted / 2**20:,.1f} MiB of indexes and unpacked copies; {left / 2**20:,.1f} MiB are left.")
        return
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
    if session is None and (files := pruning.entries(INDEXES) + pruning.entries(UNPACKED)):
        size, most = sum(entry.size for entry in files) / 2**20, pruning.limit() / 2**20
        print(f"Indexes and unpacked copies take {size:,.1f} of {most:,.0f} MiB.")
