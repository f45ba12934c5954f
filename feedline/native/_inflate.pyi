MARGIN: int

class Inflater:
    """An empty piece ends the input. Until then, `read` leaves `MARGIN` bytes unread. Damage raises `OSError`."""

    unread: int
    def feed(self, piece: bytes) -> None: ...
    def read(self, size: int) -> bytes: ...
