"""What the page's charts draw, kept in bounded memory: periods of time, and a strip for each conversation."""
