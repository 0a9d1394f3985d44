"""What each subcommand does, once its options are parsed."""
