"""Outgoing connections to brokers, TLS for both ends, and the limits on incoming connections."""
