"""Reading files: one module for each format, and the download of the standard data sets."""
