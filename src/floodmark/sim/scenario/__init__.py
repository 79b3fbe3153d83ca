"""This package plays written scenarios on the simulator. docs/simulator.md has their format."""
