"""The engine behind the panel, which stays running and follows the labels."""
