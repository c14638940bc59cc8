"""Augmentation. `operations` turn random `draws` into a `plan` for a batch, which either decoder then carries out."""
