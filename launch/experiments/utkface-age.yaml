# facetrain experiment utkface-age --data DIR --out DIR [--grid recipe=fast,best seed=0,1,2] [--slurm]
# DIR is UTKFace's aligned and cropped faces. Cao, Mirjalili and Raschka (2019) split those of ages 21 to 60.
title: Age in years on UTKFace, on CORAL's split
datasets:
  utkface:
    build: {format: utkface, detector: none}
    split_lists:
      - url: https://raw.githubusercontent.com/Raschka-research-group/coral-cnn/172046dbc5d3b1a6b219237929f20021ccf854d4/datasets/train-test-csv/utk_train.csv
        sha256: 47edc57e320e6db56872b4c2dc95fefc97c87c3e05bd5ef31f53b128dbc1f2e2
      - url: https://raw.githubusercontent.com/Raschka-research-group/coral-cnn/172046dbc5d3b1a6b219237929f20021ccf854d4/datasets/train-test-csv/utk_test.csv
        sha256: e2afd2a68be8794d25b17cb40b6842e92eb87686dc7211538ba2816e92941670
    sizes: {train: 13147, test: 3287}
settings: {data: utkface, label: age}
grid:
  recipe: [fast]
  seed: [0]
mean_over: seed
whole_split: true
columns: [mae, worst_class, within_5]
paper:
  - {reports: CORAL 5.47}
  - {reports: MiVOLO 4.23}

departures:
  - We start from pretrained weights, where CORAL trains a ResNet-34 from random ones.
  - MiVOLO cuts its faces from UTKFace's whole photos, and has lists of its own for this split.
  - A tenth of the training images is held out to choose and calibrate the model.
