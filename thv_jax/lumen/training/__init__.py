"""Training recipes, targets, augmentation, losses and scores of the lumen networks."""
