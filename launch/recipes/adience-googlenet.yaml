# facetrain train --recipe adience-googlenet --test-split fold4 --data DIR --out RUN
# The comparison in Qawaqneh, Abu Mallouh and Barkana (2017): the same protocol on GoogLeNet, with a smaller head.
base: adience
backbone: googlenet
head: [1024, 2048, 2048]
