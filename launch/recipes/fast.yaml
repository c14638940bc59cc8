# facetrain train --recipe fast --data DIR --out RUN
# Ours: a good small model soon. It was tuned on 6,000 and 40,000 FairFace images; see docs/performance.md.
# The schedule spans the run, so choose --epochs at the start: a run cannot be lengthened.
backbone: mobilenet_v2
image_size: 96
freeze_stride: 4
crop_fraction: 0.875
augment: flip
sampling: prior
batch_size: auto  # 32 for a few thousand images, 128 for 40,000 and 1,024 for VMER; never from the number of ranks.
optimizer: adamw
lr: auto          # 0.003 at a batch of 32, and growing slowly with it.
schedule: cosine
weight_decay: 0.2
label_smoothing: 0.1
epochs: 5
patience: 0
