"""The charts and controls that several explorers use."""
