"""The transaction coordinator (KIP-98), and what a partition's leader does for transactions."""
