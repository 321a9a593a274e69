"""Cases: how a function, a layer, a loss or an optimiser is run on one probe."""
