"""Looking through a shard set for what is wrong with it."""
