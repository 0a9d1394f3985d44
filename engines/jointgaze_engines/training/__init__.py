"""Seeded, resumable training of every network."""
