"""The audit's view of trimming: what a bill is made of, what trimming would save, and what it did save."""
