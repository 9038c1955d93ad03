"""Building the training set: validation, alignment, loading and augmentation."""
