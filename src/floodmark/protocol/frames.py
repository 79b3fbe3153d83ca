"""Splits a byte stream into size-prefixed frames, without copying them."""

import mmap
import struct

from floodmark.protocol.errors import MalformedMessageError

_SIZE = struct.Struct(">i")
_SIZE_BYTES = _SIZE.size
_INITIAL_BYTES = 16 * 1024
_MAX_IDLE_BYTES = 16 * 1024 * 1024
_READ_AHEAD_BYTES = 64 * 1024
_MAX_COPIED_BYTES = 256 * 1024


class FrameBuffer:
    """A receive buffer that grows with the bytes received, never with a size merely claimed.

    A frame from `pop` is valid only until the next call of `space`, unless `detach` comes first.
    """

    def __init__(self, max_frame_bytes: int) -> None:
        self.max_frame_bytes = max_frame_bytes
        self._view = self._reserved = memoryview(bytearray(_INITIAL_BYTES))
        self._start = 0
        self.unread = 0  # So many bytes from `_start` on are received, but not yet popped.
        self.taken = 0  # The buffer has grown by so many bytes beyond its initial size.
        self.needed = _SIZE_BYTES  # The frame at `_start` needs at least this many bytes.

    @property
    def growth(self) -> int:
        """The bytes by which the next call of `space` will grow the buffer."""
        capacity = len(self._view)
        if self.unread < capacity:
            return 0
        return max(min(capacity * 3, self.needed + _READ_AHEAD_BYTES - capacity), 4096)

    def space(self) -> memoryview:
        """Return the part of the buffer to receive into. Add what arrives to `unread`."""
        unread = self.unread
        if not (unread or self.taken):
            self._start = 0
            return self._view
        if unread == len(self._view):
            self._grow_to(unread + self.growth)
        elif self._start:
            self._view[:unread] = self._view[self._start : self._start + unread]
            self._start = 0
        # Whatever is read beyond this frame must be moved to the front later, so keep that short.
        return self._view[unread : max(self.needed, unread) + _READ_AHEAD_BYTES]

    def shrink(self, max_idle_bytes: int = _MAX_IDLE_BYTES) -> None:
        """Release a mostly empty buffer that grew by over `max_idle_bytes`. Frames stay valid."""
        if self.taken > max_idle_bytes and self.unread < self.taken // 4:
            self.detach()

    def detach(self) -> None:
        """Leave the buffer to the frames popped so far, and go on in a new one."""
        self._move_to(bytearray(_INITIAL_BYTES + self.unread))
        self.taken = self.unread

    def _grow_to(self, capacity: int) -> None:
        if capacity <= _MAX_COPIED_BYTES:
            self._move_to(bytearray(capacity))
        elif capacity > len(self._reserved):
            # A mapping takes memory only as it is filled, and gives all of it back. So it can have
            # the frame's whole size at once, and a large frame is not copied again and again.
            size = max(self.needed + _READ_AHEAD_BYTES, capacity)
            self._move_to(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
        self._view, self.taken = self._reserved[:capacity], capacity - _INITIAL_BYTES

    def _move_to(self, memory: bytearray | mmap.mmap) -> None:
        unread = self._view[self._start : self._start + self.unread]
        self._view = self._reserved = memoryview(memory)
        self._view[: len(unread)] = unread
        self._start = 0

    def pop(self) -> memoryview | None:
        if self.unread < _SIZE_BYTES:
            return None
        (size,) = _SIZE.unpack_from(self._view, self._start)
        if not 0 <= size <= self.max_frame_bytes:
            raise MalformedMessageError(
                f"a frame claims {size} bytes, and the limit is {self.max_frame_bytes}; "
                "does only one end use TLS?"
            )
        if _SIZE_BYTES + size > self.unread:
            self.needed = _SIZE_BYTES + size
            return None
        body = self._start + _SIZE_BYTES
        self.unread -= _SIZE_BYTES + size
        self._start, self.needed = body + size, _SIZE_BYTES
        return self._view[body : self._start]
