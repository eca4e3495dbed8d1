"""The default model: frozen features, and small classifiers that are fitted in a moment."""
