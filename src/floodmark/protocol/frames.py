"""Splits a byte stream into size-prefixed frames, without copying them."""

from floodmark.protocol.codec import MalformedMessageError

_SIZE_BYTES = 4
_INITIAL_BYTES = 16 * 1024
_MAX_IDLE_BYTES = 16 * 1024 * 1024
_READ_AHEAD_BYTES = 64 * 1024


class FrameBuffer:
    """A receive buffer that grows with the bytes received, never with a size merely claimed.

    A frame from `pop` is valid only until the next call of `space`.
    """

    def __init__(self, max_frame_bytes: int) -> None:
        self.max_frame_bytes = max_frame_bytes
        self._view = memoryview(bytearray(_INITIAL_BYTES))
        self._start = 0
        self._end = 0
        self.needed = _SIZE_BYTES  # The frame at `_start` needs at least this many bytes.

    @property
    def unread(self) -> int:
        return self._end - self._start

    @property
    def taken(self) -> int:
        """The bytes by which the buffer has grown beyond its initial size."""
        return len(self._view) - _INITIAL_BYTES

    @property
    def growth(self) -> int:
        """The bytes by which the next call of `space` will grow the buffer."""
        capacity = len(self._view)
        if self._end - self._start < capacity:
            return 0
        return max(min(capacity * 3, self.needed + _READ_AHEAD_BYTES - capacity), 4096)

    def space(self) -> memoryview:
        """Return the part of the buffer that the next bytes are to be received into."""
        unread, capacity = self._end - self._start, len(self._view)
        if unread == capacity:
            self._move_to(capacity + self.growth)
        elif self._start:
            self._view[:unread] = self._view[self._start : self._end]
            self._start, self._end = 0, unread
        # Whatever is read beyond this frame must be moved to the front later, so keep that short.
        return self._view[self._end : max(self.needed, self._end) + _READ_AHEAD_BYTES]

    def shrink(self, max_idle_bytes: int = _MAX_IDLE_BYTES) -> None:
        """Release a mostly empty buffer that grew by over `max_idle_bytes`. Frames stay valid."""
        if self.taken > max_idle_bytes and self.unread < self.taken // 4:
            self._move_to(_INITIAL_BYTES + self.unread)

    def _move_to(self, capacity: int) -> None:
        unread = self._view[self._start : self._end]
        self._view = memoryview(bytearray(capacity))
        self._view[: len(unread)] = unread
        self._start, self._end = 0, len(unread)

    def received(self, count: int) -> None:
        self._end += count

    def pop(self) -> memoryview | None:
        body = self._start + _SIZE_BYTES
        if body > self._end:
            return None
        size = int.from_bytes(self._view[self._start : body], signed=True)
        if not 0 <= size <= self.max_frame_bytes:
            raise MalformedMessageError(
                f"a frame claims {size} bytes, and the limit is {self.max_frame_bytes}; "
                "does only one end use TLS?"
            )
        if body + size > self._end:
            self.needed = _SIZE_BYTES + size
            return None
        self._start, self.needed = body + size, _SIZE_BYTES
        return self._view[body : self._start]
