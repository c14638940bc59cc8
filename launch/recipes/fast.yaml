# facetrain train --recipe fast --data DIR --out RUN
# Ours: the most accuracy for the time. docs/performance.md has the trials behind these values.
# What is `auto` comes from the number of training rows, and never from the number of ranks.
backbone: mobilenet_v2
image_size: 96
freeze_stride: 8
crop_fraction: auto  # Random crops under 10,000 rows, and whole faces from there.
augment: flip
sampling: prior
batch_size: auto     # 32 for a few thousand images, 64 for 40,000 and 1,024 for VMER.
optimizer: adamw
lr: auto             # 0.003 at a batch of 32, and growing slowly with it.
schedule: cooldown
weight_decay: 0.2
label_smoothing: 0.1
epochs: auto         # 6 for a few thousand images, 3 for 40,000 and 2 for VMER.
patience: 0
