"""This package simulates time, processes, disks, a network and a metadata store, with faults."""
