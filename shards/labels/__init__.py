"""From tables to what they say about each face.

`roles` finds what each column is, and `annotations` reads a table by those roles. `matching` finds each row's file,
`values` works out what the cells of a label mean, and `joining` makes one record of all the rows about a face, whose
split `face_splits` decides. `splits`, `boxes`, `ages` and `synonyms` know the ways in which those things are written.
`bands` cuts numbers into ranges.
"""
