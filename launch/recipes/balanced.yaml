# facetrain train --data DIR --out RUN
# The default: the VMER protocol, with every class an equal share of each batch unless it is tiny.
base: vmer
sampling: auto
select_by: auto
fit_backbone: true
