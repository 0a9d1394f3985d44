"""Publishers to the buses that robots use. None of them ever makes the pipeline wait."""
