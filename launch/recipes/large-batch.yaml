# sbatch --nodes 4 --gpus-per-node 8 slurm/train.sbatch --recipe large-batch --data DIR --out RUN
# Ours, for 8 to 64 GPUs: 128 to 16 samples each. Its accuracy at full size has not been measured.
base: balanced
batch_size: 1024
lr: 0.002  # Sixteen times the paper's batch; Adam's rate goes with the square root of that.
warmup_steps: 500
clip_norm: 1.0
