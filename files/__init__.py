"""Reading users' files and writing outputs safely. Nothing here imports torch."""
