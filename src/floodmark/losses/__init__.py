"""Reporting truncated records to the loss ledger."""
