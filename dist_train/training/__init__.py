"""Fine-tuning. `loop` tells the story; `setup` prepares it."""
