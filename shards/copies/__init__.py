"""Finding copies of one photo: re-saved, resized, slightly recropped or brightened.

This matches photos, never people. Two photos of one person have no more in common here than any other two.

`sketch` sums a crop up in 128 bytes, `nearest` finds each sketch's nearest neighbour by their `descriptors`, and
`confirm` checks each such pair by way of `overlay`. `search` joins those steps.
"""
