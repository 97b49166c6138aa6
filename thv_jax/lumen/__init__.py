"""The intravascular OCT task: segmentation of the lumen and stents, and pullback reports.

Imports go one way: `geometry` < `tracing` < `measures` < `review`. `training` and `simulator` are
beside them, and `task` joins them all.
"""
