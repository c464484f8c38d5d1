"""A report for a terminal, a page or a program, its calls as a table, and the checks for CI.

Each module loads its own libraries, so import the one that is needed.
"""
