"""`thv review`: a local server on which a reviewer checks, corrects and signs off cases."""
