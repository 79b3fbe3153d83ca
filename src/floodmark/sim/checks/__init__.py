"""This package checks the guarantees against what the simulated disks really hold."""
