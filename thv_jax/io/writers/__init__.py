"""Writes exports: DICOM Segmentations, GIF and MP4 movies, and STL surfaces."""
