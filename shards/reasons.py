"""Why an input is rejected, for the reasons that several parts must agree on. Each is `kind` or `kind: details`."""

MISSING_FILE = "missing file"
CONFLICTING_ROWS = "conflicting rows"
REPEATED_ROW = "repeated row"
REPEATED_NAME = "repeated name"
NO_LABEL = "no label"
NO_SPLIT = "no split"

NOT_LISTED = "not listed"
NOT_IN_TABLES = f"{NOT_LISTED}: no label file has a row for it"
NOT_IN_SPLIT_LISTS = f"{NOT_LISTED}: it is in none of the split lists"
NOT_IN_THIS_COPY = f"{MISSING_FILE}: not in this copy of the dataset"
ROW_WITHOUT_LABEL = f"{NO_LABEL}: its row gives none"
EXCLUDED = "excluded"  # By the dataset's own rule.
SIDE_IMAGE = "side image"
DROPPED = "dropped"

# The reasons that begin so are the user's or the dataset's choice. However many there are, the build has lost nothing.
NO_LOSS = (NOT_LISTED, NOT_IN_THIS_COPY, ROW_WITHOUT_LABEL, EXCLUDED, SIDE_IMAGE, DROPPED, REPEATED_ROW)
