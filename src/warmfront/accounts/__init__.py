"""The record of a finished call, and totals over such records."""
