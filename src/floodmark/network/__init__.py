"""One outgoing connection to a broker."""
