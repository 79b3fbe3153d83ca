"""`floodmark chaos`: does an application lose or double records? docs/testing.md teaches it."""
