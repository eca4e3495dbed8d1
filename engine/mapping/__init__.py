"""The one streaming loop that draws maps."""
