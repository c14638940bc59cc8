# facetrain train --recipe adience --test-split fold4 --data DIR --out RUN
# The protocol of Qawaqneh, Abu Mallouh and Barkana (2017), section III. `facetrain experiment adience-cv` runs all folds.
backbone: vggface
label: age_group
freeze_trunk: true
head: [4096, 5000, 5000]
dropout: 0.6
image_size: 224
crop_fraction: 0.875  # 224 of 256.
augment: none
order_spread: 0       # The paper has a plain softmax loss.
sampling: shuffle
batch_size: 256
optimizer: sgd
momentum: 0.9
weight_decay: 0.001
lr: 0.1
fit_backbone: false
schedule: plateau
lr_decay: 0.1
select_by: accuracy
lr_decay_epochs: 2    # Our choice: validation has stalled after two epochs with no gain.
lr_decays: 3          # Our choice, as are the three below.
patience: 2
epochs: 60
val_fraction: 0.1
