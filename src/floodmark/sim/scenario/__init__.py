"""Scenarios: short written stories, played on the simulator. docs/simulator.md has the format."""
