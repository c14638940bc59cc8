# facetrain experiment celeba-attributes --data DIR --out DIR [--grid recipe=fast,best seed=0,1,2] [--slurm]
# DIR is CelebA's aligned images with its label files. One model learns all 40 attributes, on the authors' partition.
title: The 40 attributes of CelebA
datasets:
  celeba:
    build: {format: celeba}
    sizes: {train: 162770, val: 19867, test: 19962}
settings: {data: celeba, label: all}
grid:
  recipe: [fast]
  seed: [0]
mean_over: seed
whole_split: true
columns: [accuracy, balanced_accuracy, worst_class]
paper:
  - {reports: LNets+ANet 87.3%}
  - {reports: MOON 90.9%}
  - {reports: DMM-CNN 91.7%}

departures:
  - We use the aligned images, where LNets+ANet finds its own faces in the whole photos.
  - We start from weights that were pretrained on general images, and not on faces.
