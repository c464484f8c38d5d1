"""Writes a policy from a log, and tells when one no longer fits."""
