"""The builder, which turns a dataset's photos into a shard set.

`builder` runs the first half: `listing` walks the inputs, `extract` crops them in worker processes, and the crops wait
in the `spool`. `merge` runs the second half: `grouping` finds copies, `audit` and `losses` account for every input,
`plan` shuffles the crops into shards, and `pack` writes those in worker processes.
"""
