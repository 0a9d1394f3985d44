"""`jointgaze batch`: many files, on the cores of one machine or on a Ray cluster."""
