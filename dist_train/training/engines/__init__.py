"""How a step is taken: DDP or DeepSpeed, plain, compiled or as a CUDA graph."""
