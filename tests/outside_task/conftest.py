# Importing the module would define its task, which must be found only through its entry point.
collect_ignore = ["package"]
