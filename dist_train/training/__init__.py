"""Fine-tuning. `setup` prepares a run, `fit` puts its parts together, and `loop` takes the steps."""
