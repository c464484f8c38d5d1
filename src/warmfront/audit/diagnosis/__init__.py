"""Finds what each request could have read, and why it did not."""
