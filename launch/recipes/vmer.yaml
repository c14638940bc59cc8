# facetrain train --recipe vmer --backbone resnet50 --data DIR --out RUN
# The protocol of Greco et al. (2020), sections 3.2 and 3.4. All layers are trained.
image_size: 224
optimizer: adam
lr: 0.0005
lr_decay: 0.5
lr_decay_epochs: 6
weight_decay: 0.00005  # Our reading: an L2 penalty on every parameter.
batch_size: 64
sampling: prior
augment: vmer          # Our choice: each of the four changes has a chance of one half.
epochs: 20
patience: 3
select_by: accuracy
val_fraction: 0.1      # Our choice: the paper does not describe its validation set.
