"""These wrappers inject faults into a supervised broker's host, store and request handlers."""
