"""Finding copies of one photo: re-saved, resized, slightly recropped or brightened.

This matches photos, never people. Two photos of one person have no more in common here than any other two.
"""
