"""Reads DICOM files: pixels, display settings, calibration and single-frame series."""
