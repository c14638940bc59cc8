# facetrain experiment celeba-worst-group --data DIR --out DIR [--slurm]
# Blond men are about 1% of CelebA, and a plainly trained model misses most of them. This compares two remedies.
title: Blond hair on CelebA, by its worst group
datasets:
  celeba:
    build: {format: celeba}
    sizes: {train: 162770, val: 19867, test: 19962}
settings: {data: celeba, recipe: fast, label: blond_hair, by: [male]}
grid:
  balance_by: [none, male]
  seed: [0, 1, 2]
refit_by: male
mean_over: seed
columns: [accuracy, worst_group, equalised_odds_gap]
note: The worst group is the cell of blond_hair × male with the lowest accuracy. Balancing chooses its model by the worst
  group on validation rows, and refitting learns from those rows, so both need to know the groups there.
