"""The stages that change a request before its markers are planned."""
