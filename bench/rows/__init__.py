"""Each module has a title as its docstring, and ROWS: the name of each row, and its function."""
