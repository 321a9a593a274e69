"""The simulated GPU. It runs many threads at once, with an array element for each thread."""
