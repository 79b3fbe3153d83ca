"""Bytes to messages and back, record batches and error codes. No I/O, and no other floodmark."""
