"""A function, its structure and its bounds become one flat, traced problem."""
