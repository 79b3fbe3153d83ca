"""Frames come out whole, however the stream is split and however large they are."""

import random

import pytest

from floodmark.protocol.frames import FrameBuffer


@pytest.mark.parametrize("seed", range(5))
def test_frames_of_any_size_survive_any_split(seed):
    rng, buffer, got, kept = random.Random(seed), FrameBuffer(1 << 26), [], []
    sizes = [0, 1, 100, 16_380, 70_000, 3 << 20, 9 << 20, 20 << 20]
    frames = [rng.randbytes(size) for size in rng.sample(sizes * 2, 12)]
    stream = memoryview(b"".join(len(each).to_bytes(4) + each for each in frames))
    while stream:
        space = buffer.space()
        count = min(len(space), len(stream), rng.choice([3, 1000, 1 << 22]))
        space[:count], stream = stream[:count], stream[count:]
        buffer.unread += count
        while (frame := buffer.pop()) is not None:
            if rng.random() < 0.3:
                buffer.detach()
                kept.append((frame, len(got)))
            got.append(bytes(frame))
        buffer.shrink()
    assert got == frames
    assert all(frame == frames[index] for frame, index in kept)
