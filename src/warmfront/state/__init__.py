"""Stores for what must outlive a process, or be the same in several: memory, SQLite and Redis."""
