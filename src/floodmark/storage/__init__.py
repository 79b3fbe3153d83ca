"""A broker's disks: log directories, loading, flushing, retention, cleaning and scrubbing."""
