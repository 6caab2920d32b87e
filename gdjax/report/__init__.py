"""Text, figures and HTML. Its modules are imported only when used."""
