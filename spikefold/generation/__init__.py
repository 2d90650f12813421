"""From networks and a board to the files of a design folder, and migrating an earlier one."""
