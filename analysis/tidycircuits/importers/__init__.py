"""Bringing tables made elsewhere into a store."""
