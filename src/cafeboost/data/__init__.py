"""Images as uint8 tensors: where they come from and how they are augmented."""
