# facetrain train --recipe vmer-96 --backbone mobilenet_v2 --data DIR --out RUN
# The protocol of Greco et al. (2020) at the smaller input size of their section 3.6.
base: vmer
image_size: 96
