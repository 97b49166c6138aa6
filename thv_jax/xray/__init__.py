"""What the X-ray tasks share: preprocessing, crops, losses and the whole-frame task."""
