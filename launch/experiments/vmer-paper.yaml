# facetrain experiment vmer-paper --data vmer=DIR fairface=DIR utkface=DIR --out DIR [--slurm]
# The experiments of Greco et al. (2020). Under `paper` are only the figures that its running text gives.
title: Ethnicity recognition on VMER, after Greco et al. (2020)
settings: {data: vmer, recipe: vmer, label: ethnicity}

studies:
  augmentation:
    title: Without and with augmentation (sections 3.3 and 3.4)
    grid:
      backbone: [vgg16, vggface, resnet50, mobilenet_v2]
      augment: [none, vmer]
    paper:
      - {backbone: vgg16, augment: none, reports: 93.7%}
      - {backbone: vgg16, augment: vmer, reports: 94.4%}
      - {backbone: vggface, augment: none, reports: 94.1%}
      - {backbone: vggface, augment: vmer, reports: 94.4%}
      - {backbone: resnet50, augment: none, reports: 93.1%}
      - {backbone: resnet50, augment: vmer, reports: 93.9%}
      - {backbone: mobilenet_v2, augment: none, reports: 94.0%}
      - {backbone: mobilenet_v2, augment: vmer, reports: 94.2%}

  balance:
    title: Balancing the classes (section 3.5)
    note: The paper's balanced set is balanced-subset. Plain balanced sampling, over all the data, is our addition.
    grid:
      backbone: [vgg16, vggface, resnet50, mobilenet_v2]
      sampling: [prior, balanced-subset, balanced]
    columns: [accuracy, per_class, error]
    paper:
      - {backbone: vgg16, sampling: prior, reports: 94.4%}
      - {backbone: vgg16, sampling: balanced-subset, reports: error 11.9 ± 6.7%}
      - {backbone: vggface, sampling: prior, reports: 94.4%}
      - {backbone: vggface, sampling: balanced-subset, reports: 94.4%; error 12.6 ± 7.7%}
      - {backbone: resnet50, sampling: prior, reports: 93.9%}
      - {backbone: resnet50, sampling: balanced-subset, reports: 92.7%; error 10.8 ± 4.6%}
      - {backbone: mobilenet_v2, sampling: prior, reports: 94.2%}
      - {backbone: mobilenet_v2, sampling: balanced-subset, reports: 93.2%; error 9.9 ± 4.4%}

  size:
    title: Input size (section 3.6)
    note: On a Titan Xp, the paper found 96 px three to five times as fast as 224 px.
    grid:
      backbone: [vgg16, vggface, resnet50, mobilenet_v2]
      image_size: [96, 224]
    columns: [accuracy, batch_time]
    paper:
      - {backbone: vgg16, image_size: 96, reports: less than 0.5 points lower}
      - {backbone: vgg16, image_size: 224, reports: 94.4%}
      - {backbone: vggface, image_size: 96, reports: less than 0.5 points lower}
      - {backbone: vggface, image_size: 224, reports: 94.4%}
      - {backbone: resnet50, image_size: 96, reports: less than 0.5 points lower}
      - {backbone: resnet50, image_size: 224, reports: 93.9%}
      - {backbone: mobilenet_v2, image_size: 96, reports: 92.5%}
      - {backbone: mobilenet_v2, image_size: 224, reports: 94.2%}

  cross-dataset:
    title: Across datasets (section 3.7)
    settings: {recipe: cross-dataset}
    grid:
      backbone: [resnet34, vggface]
      data: [vmer, fairface]
    score_on: [vmer, fairface, utkface]
    columns: [accuracy, per_class]
    paper:
      - {backbone: resnet34, data: vmer, scored_on: utkface, reports: 89.5%}
      - {backbone: resnet34, data: fairface, scored_on: vmer, reports: Asian Indian 11.5%}
      - {backbone: resnet34, data: fairface, scored_on: fairface, reports: 84.3%}
      - {backbone: resnet34, data: fairface, scored_on: utkface, reports: 83.5%; Asian Indian 31.4%}
      - {backbone: vggface, data: vmer, scored_on: utkface, reports: 89.3%}
      - {backbone: vggface, data: fairface, scored_on: utkface, reports: 75.0%}

departures:
  - The paper starts from Keras's weights. We start from timm's ImageNet weights, and from a PyTorch conversion of VGG-Face.
  - The paper keeps the most confident face of a ResNet-10 SSD. Our shards have YuNet's most central face, unless they
    were built with --detector res10 --face confident. The margin around the face is our choice.
  - The paper does not describe its validation set. We hold out a tenth of the training identities, and keep the model that is best on them.
  - The paper gives no chances for its augmentations. Ours are 1/4 each for noise, brightness and subsampling, and 1/2 for the flip.
  - We take the weight decay to be an L2 penalty on every parameter, and use no dropout.
  - The two VGGs climb to their learning rate over 200 steps. Without that, VGG-16 learned only the class shares in our trials.
  - At 96 px, the VGGs keep their pretrained dense layers, whose input is scaled up to 7×7. The paper does not say how it adapted them.
  - The balanced subset is drawn after validation is held out, so it is a tenth smaller than the paper's.
  - Across datasets, the paper gives only the optimizer, rate and length. The rest is as in its other experiments, with no decay of the rate.
  - Across datasets, we crop all faces to one framing, which the paper does not mention. FairFace's test set is its val split, and all of UTKFace is scored.
  - We train in mixed precision where the hardware gains from it.
