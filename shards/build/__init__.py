"""The builder: `extract` turns inputs into crops in a `spool`; `plan` shuffles them; `pack` writes the shards."""
