# facetrain train --recipe cross-dataset --data DIR --out RUN
# Greco et al. (2020), section 3.7. What that section leaves open is as in `vmer`, which is our choice.
base: vmer
backbone: resnet34
lr: 0.0001
lr_decay: 1  # Our reading: the section gives one rate.
epochs: 100
