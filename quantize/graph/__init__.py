"""The float graph, and the builder through which every front end makes one."""
