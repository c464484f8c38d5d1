"""Chooses markers, lifetimes and pings from the traffic that it has seen. It works on fingerprints alone."""
