"""Messages, record batches and error codes. This package does no I/O, and imports no other."""
