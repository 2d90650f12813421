"""The front end for NIR graphs."""
