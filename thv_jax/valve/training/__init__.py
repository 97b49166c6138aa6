"""Recipes and samplers that train the valve's segmentation and outline networks."""
