"""The named actor through which ranks reach a server. A driver cannot be called, so it collects its notes here."""

import asyncio
import contextlib
import time

from feedline.serving.messages import POLL, Answer, Note, Offer, Verdict


class Desk:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._notes: list[Note] = []
        self._verdicts: dict[str, Verdict] = {}
        self._missing: list[int] = []
        self._size: int | Exception | None = None
        self._size_wanted = False
        self._posted = asyncio.Event()
        self._collected = time.monotonic()

    # For ranks.

    async def offer(self) -> Offer:
        return self._offer

    async def post(self, note: Note) -> Answer:
        self._notes.append(note)
        self._posted.set()
        return Answer(self._verdicts.get(note.token), self._missing, time.monotonic() - self._collected)

    async def size(self) -> int | Exception:
        """The batches of an epoch. They are counted only if someone asks, since that may run a filter."""
        self._size_wanted = True
        self._posted.set()
        while self._size is None:
            await asyncio.sleep(0.02)
        return self._size

    # For the server.

    async def collect(self, verdicts: dict[str, Verdict], missing: list[int]) -> tuple[list[Note], bool]:
        """Leave the news for the ranks, and wait briefly for their notes."""
        self._verdicts |= verdicts
        self._missing, self._collected = missing, time.monotonic()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._posted.wait(), POLL)
        self._posted.clear()
        notes, self._notes = self._notes, []
        return notes, self._size_wanted

    async def set_size(self, size: int | Exception) -> None:
        self._size = size
