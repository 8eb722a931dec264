"""Users' own photos: listed from folders or a manifest, checked once, and decoded on demand."""
