# facetrain train --recipe vmer-balanced --backbone resnet50 --data DIR --out RUN
# Greco et al. (2020), section 3.5: one fixed subset, with as many images of each class as the smallest has.
base: vmer
sampling: balanced-subset  # Our choice: the subset is drawn after validation is held out.
