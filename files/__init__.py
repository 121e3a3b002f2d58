"""Reading users' text files and writing outputs safely, with the standard library alone."""
