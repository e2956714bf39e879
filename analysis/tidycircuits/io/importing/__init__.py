"""Importing circuits and flat tables."""
