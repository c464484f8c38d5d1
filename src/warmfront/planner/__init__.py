"""Chooses markers, lifetimes and pings from the traffic that it has seen. It works on fingerprints alone.

For one request, `sightings` finds what earlier requests shared with it, `traffic` lists its boundaries,
`forecast` says how likely each is to be used again, and `choice` picks the markers. `reuse` and
`experience` hold what has been learned, and `sharing` keeps it in a state that several processes use.
"""
