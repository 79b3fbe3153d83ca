"""Settings: their definitions, their checks, and where their values come from."""
