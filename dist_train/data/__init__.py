"""From a shard set to batches: which rows (`splitting`, `sampling`), what is done to them (`augment`), and doing it."""
