"""The wire frame of a transcatheter heart valve on X-ray."""
