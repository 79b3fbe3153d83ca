"""What each profile and each `acks` costs and risks, measured on a cluster of its own."""
