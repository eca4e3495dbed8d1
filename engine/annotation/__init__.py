"""Making and improving labels."""
