"""Make whatever raster QGIS shows into one that the engine can read."""
