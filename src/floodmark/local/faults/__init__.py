"""Faults inside a supervised broker. They wrap its host, its store and its table of handlers."""
