"""Reads image files, directories of numbered images, TIFF stacks and animations."""
