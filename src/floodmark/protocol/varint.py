"""Variable-length integers: seven bits a byte, lowest first. Signed ones are zigzag-coded.

Readers return the value and the position after it. They raise `IndexError` at the end of the data
and `ValueError` for too many bytes. As in Kafka, bits beyond the width are dropped.
"""


def read_unsigned(data: memoryview, position: int, bits: int = 32) -> tuple[int, int]:
    value = 0
    for shift in range(0, bits, 7):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & ((1 << bits) - 1), position
    raise ValueError(f"a varint is too long for {bits} bits")


def read_signed(data: memoryview, position: int, bits: int = 32) -> tuple[int, int]:
    value = data[position]
    if value < 0x80:
        position += 1
    else:
        value, position = read_unsigned(data, position, bits)
    return (value >> 1) ^ -(value & 1), position


def unsigned(value: int) -> bytearray:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return encoded


def signed(value: int) -> bytearray:
    return unsigned(value << 1 if value >= 0 else ~(value << 1))
