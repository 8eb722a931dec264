"""Tensors and JSON on disk: checked when read, and replaced whole or not at all."""
