"""Trimming: old tool results give way to short notes, at moments when that is free or has paid for itself.

`transcript` and `history` read a request. `keeping` says what must stay, `timing` says when the rest goes,
and `notes` writes what stands in its place. `records` keeps each trim for later turns, `harm` watches
what forgetting costs, and `stage` joins these for the pipeline.
"""
