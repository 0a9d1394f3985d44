"""From people to joint attention, and from joint attention to episodes."""
