"""The checker: it runs a solution on small inputs, and says what is wrong with it."""
