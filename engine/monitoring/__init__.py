"""From a map to the figures and work lists of a monitoring report."""
