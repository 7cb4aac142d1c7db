"""The `cmin` command, with one module for each subcommand."""
