"""From a shard set to batches: which rows (`splits`, `sampler`), what to do to them (`augment`), and doing it."""
