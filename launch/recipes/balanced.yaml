# facetrain train --data DIR --out RUN
# The default: the VMER protocol, with every class an equal share of each batch and drawn from all of its data.
base: vmer
sampling: balanced
