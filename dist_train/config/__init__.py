"""Settings: their sections, the recipes that fill them in, and their form as keywords. Nothing here imports torch."""
