"""The named actor through which ranks reach a server. A Ray driver cannot be called, so it collects its mail here."""

import asyncio
import contextlib
import time

from feedline.device.actor import POLL
from feedline.serving.messages import Heartbeat, Reply, ServerInfo, StopNotice

_NOTICES_KEPT = 65_536  # a rank gets its notice with its next heartbeat, so only those of the dead grow old


class Mailbox:
    def __init__(self, info: ServerInfo) -> None:
        self._info = info
        self._heartbeats: list[Heartbeat] = []
        self._notices: dict[str, StopNotice] = {}  # by token, oldest first
        self._missing: list[int] = []
        self._size: int | Exception | None = None
        self._size_wanted = False
        self._posted = asyncio.Event()
        self._collected = time.monotonic()

    # For ranks.

    async def info(self) -> ServerInfo:
        return self._info

    async def post(self, heartbeat: Heartbeat) -> Reply:
        self._heartbeats.append(heartbeat)
        self._posted.set()
        return Reply(self._notices.get(heartbeat.token), self._missing, time.monotonic() - self._collected)

    async def size(self) -> int | Exception:
        """The batches of an epoch. They are counted only if someone asks, since that may run a filter."""
        self._size_wanted = True
        self._posted.set()
        while self._size is None:
            await asyncio.sleep(0.02)
        return self._size

    # For the server.

    async def collect(self, notices: dict[str, StopNotice], missing: list[int]) -> tuple[list[Heartbeat], bool]:
        """Leave the news for the ranks, and wait briefly for their heartbeats. Also says if the size is wanted."""
        self._notices |= notices
        while len(self._notices) > _NOTICES_KEPT:
            del self._notices[next(iter(self._notices))]
        self._missing, self._collected = missing, time.monotonic()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._posted.wait(), POLL)
        self._posted.clear()
        heartbeats, self._heartbeats = self._heartbeats, []
        return heartbeats, self._size_wanted

    async def set_size(self, size: int | Exception) -> None:
        self._size = size
