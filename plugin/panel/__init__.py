"""The docked panel for labelling, training and mapping."""
