"""Every section of the study file, and its reader."""
