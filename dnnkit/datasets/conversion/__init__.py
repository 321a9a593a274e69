"""Converting raw images and labels to the form that a `Dataset` stores."""
