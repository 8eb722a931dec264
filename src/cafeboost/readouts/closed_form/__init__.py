"""Read-outs that are solved from sums over images. On a frozen net they need no old image."""
