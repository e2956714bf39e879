"""The answer: do the conditions have different circuits, and does it matter?"""
