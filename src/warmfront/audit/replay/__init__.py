"""Bills a log's calls once more through the cache model, under each change that could be made."""
