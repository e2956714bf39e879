"""Plots of results. They do no statistics and draw nothing: each returns a `ggplot`."""
