"""Aligned raster stacks, labels, tiling and map writing."""
