"""The report that is handed in: one page on a whole site."""
