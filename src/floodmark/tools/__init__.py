"""These tools explain, audit, verify and measure what a cluster guarantees."""
