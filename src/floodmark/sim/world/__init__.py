"""Virtual time, processes, disks, a network and a metadata store, each with its faults."""
