# facetrain experiment fairface --data DIR --out DIR [--grid recipe=fast,best seed=0,1,2] [--slurm]
# DIR is FairFace's 224 px release with its two label files. As in the papers, its `val` is the test.
title: Perceived ethnicity, gender and age group on FairFace
datasets:
  fairface:
    build: {format: fairface, detector: none}
    sizes: {train: 86744, val: 10954}
settings: {data: fairface, label: [ethnicity, gender, age_group]}
grid:
  recipe: [fast]
  seed: [0]
row_per_label: true
mean_over: seed
whole_split: true
columns: [accuracy, worst_class]
paper:
  - {predicted: ethnicity, reports: ResNet-34 84.3% (Greco et al.)}
  - {predicted: gender, reports: MiVOLO 95.7%}
  - {predicted: age_group, reports: MiVOLO 61.1%}

departures:
  - One model learns all the labels, where Greco et al. (2020) train for the four classes of ethnicity alone.
  - MiVOLO was trained on another dataset, and sees bodies as well as faces, in FairFace's 448 px release.
  - A tenth of the training images is held out to choose and calibrate the model.
