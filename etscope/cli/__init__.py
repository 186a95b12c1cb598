"""Parse arguments, call the library, print. Commands import the library when they run, to keep `--help` quick."""
