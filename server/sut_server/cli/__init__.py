"""The `sut` command. A subcommand imports what it needs when it runs, so that --help is quick."""
