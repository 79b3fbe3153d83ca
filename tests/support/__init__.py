"""Tests and benchmarks share these helpers."""
