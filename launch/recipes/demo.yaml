# facetrain demo
# Ours: a small run from random weights on the drawn faces, sized for two CPU cores.
base: balanced
backbone: resnet34
weights: none
image_size: 48
lr: 0.001
lr_decay: 0.3
lr_decay_epochs: 1
epochs: 3
select_by: balanced_accuracy
