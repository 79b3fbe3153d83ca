"""State that is kept in a replicated partition: groups and transactions."""
