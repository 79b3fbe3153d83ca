"""Where the metadata log and the sessions are kept."""
