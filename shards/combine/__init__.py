"""`facetrain shards combine`, which makes a shard set from others without their sources.

`rows` reads the sets' indexes, `uniting` brings their labels and splits under common names, `corrections` applies the
user's tables, and `framing` decides which crops must be cut again. `combiner` puts the result in a build's spool, from
which the builder's own merge finishes it.
"""
