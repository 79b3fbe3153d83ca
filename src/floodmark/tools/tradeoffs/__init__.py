"""This package measures what each profile and `acks` level costs and risks, on its own cluster."""
