"""The cluster image, the decisions that change it, and the log that holds them."""
