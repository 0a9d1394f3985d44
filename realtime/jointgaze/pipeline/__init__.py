"""Puts the stages on threads."""
