# facetrain experiment adience-cv --data adience=DIR --out DIR [--feature-cache DIR] [--slurm]
# Qawaqneh, Abu Mallouh and Barkana (2017) under Adience's five-fold protocol.
title: Age groups on Adience, after Qawaqneh, Abu Mallouh and Barkana (2017)
settings: {data: adience}
grid:
  recipe: [adience, adience-googlenet]
  test_split: [fold0, fold1, fold2, fold3, fold4]
mean_over: test_split
columns: [accuracy, one_off_accuracy]
note: The paper does not name its test set. Its figures fit fold 4 alone (2,205 of 3,681 images), which is our
  inference, so they stand beside that fold as well as the mean.
paper:
  - {recipe: adience, test_split: fold4, reports: 59.90%; one-off 90.57%}
  - {recipe: adience, test_split: mean, reports: 59.90%; one-off 90.57%}
  - {recipe: adience-googlenet, test_split: fold4, reports: 45.07%}
  - {recipe: adience-googlenet, test_split: mean, reports: 45.07%}

departures:
  - We start from a PyTorch conversion of VGG-Face, and from torchvision's GoogLeNet, which has BatchNorm.
  - Only rows in one of the eight age groups are used. The paper seems also to count fold 4's five (38, 48) rows as 38-43.
  - The paper does not describe its validation set. We hold out a tenth of the four training folds, by Flickr user, and keep the model that is best on it.
  - The paper does not say when validation has stalled, or when to stop. We divide the rate after two epochs with no
    gain, up to three times, and stop at the next such stall or after 60 epochs.
  - Weight decay applies to the biases too.
  - We train in mixed precision where the hardware gains from it.
