"""The reverse proxy, which brings the engine to programs in any language."""
