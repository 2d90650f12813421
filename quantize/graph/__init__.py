"""From a model's tensor operations to the fewest layers of a float graph, for any front end."""
