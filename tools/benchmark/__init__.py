"""facetrain beside its peers, on the same data and cores. See docs/performance.md."""
