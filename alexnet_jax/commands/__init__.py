"""One module for each subcommand: arguments in, exit code out."""
