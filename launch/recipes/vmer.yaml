# facetrain train --recipe vmer --backbone resnet50 --data DIR --out RUN
# The protocol of Greco et al. (2020), sections 3.2 and 3.4. All layers are trained.
image_size: 224
optimizer: adam
lr: 0.0005             # Our choice: a VGG climbs to this over 200 steps, or it learns nothing.
fit_backbone: false    # The paper has one rate for all.
lr_decay: 0.5
lr_decay_epochs: 6
weight_decay: 0.00005  # Our reading: an L2 penalty on every parameter.
batch_size: 64
sampling: prior
augment: vmer          # Our choice: noise, brightness and subsampling each have a chance of 1/4, the flip 1/2.
epochs: 20
patience: 3
select_by: accuracy
val_fraction: 0.1      # Our choice: the paper does not describe its validation set.
