"""Face shard sets: their format, and the tools that build and check them. Nothing here imports torch."""
