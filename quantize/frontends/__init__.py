"""Reading a model into a float graph, with one front end for each kind of model."""
