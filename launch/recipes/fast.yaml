# facetrain train --recipe fast --data DIR --out RUN
# Ours: a good small model soon. It was tuned on 6,000 FairFace images; docs/performance.md compares it with `vmer`.
# The schedule spans the run, so choose --epochs at the start: a run cannot be lengthened.
backbone: mobilenet_v2
image_size: 96
freeze_stride: 4
crop_fraction: 0.875
augment: flip
sampling: prior
batch_size: 32
optimizer: adamw
lr: 0.003
schedule: cosine
weight_decay: 0.2
label_smoothing: 0.1
epochs: 5
patience: 0
