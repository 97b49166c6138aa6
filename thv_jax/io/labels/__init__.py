"""Reads labels and predictions: masks, probability maps, ImageJ ROIs and point tables."""
