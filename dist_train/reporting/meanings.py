"""What each measure means, in the words with which a page explains it, by its title."""

from dist_train.models.metadata import RANGE_COVERAGE
from dist_train.scores.outcomes import NEAR

MEANINGS = {
    "identities": "the different people in those images",
    "accuracy": "the share of images that the model gets right",
    "commonest class": "the accuracy of always answering that",
    "balanced accuracy": "the mean of the classes' accuracies, so that a small class counts as much as a large one",
    "standardised accuracy": "a group's accuracy if it had everyone's mix of classes",
    "one-off accuracy": "the share that is right, or in a neighbouring class",
    "signed error": "how much too high the predictions are on average; below 0, they are too low",
    "error per class": "the mean of the classes' shares of mistakes, ± how much they differ",
    "calibration error": "how far the model's confidence is from its accuracy, on average",
    "MAE": "the mean size of the error",
    "standardised MAE": "a group's MAE if it had everyone's mix of true values",
    f"within {NEAR}": f"the share of predictions that are off by {NEAR} or less",
    "truth in range": f"how often the predicted range holds the truth; it aims at {RANGE_COVERAGE:.0%}",
    "mean width of a range": "from its low end to its high end",
    "MAE of a constant guess": "that of always answering the median",
    "recall": "of the images of this class, the share that the model finds",
    "false-positive rate": "of the images of other classes, the share that it takes for this one",
    "precision": "of the images that it takes for this class, the share that are",
    "selection rate": "of all images, the share that it takes for this class",
    "F1": "recall and precision in one number, from 0 to 1",
    "AUC": "how often an image of this class gets a higher probability than one of another; 0.5 is guessing",
    "equalised-odds gap": "the widest gap between two groups in a class's recall or false-positive rate; 0 is equal",
    "demographic-parity gap": (
        "the widest gap between two groups in a class's selection rate; even a perfect model has one where the "
        "groups truly differ"
    ),
    "ratio": "the lowest group's rate over the highest's; 1 is equal",
}
