"""Conditions within one data set, compared by each prompt's scores."""
