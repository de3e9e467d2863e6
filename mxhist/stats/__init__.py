"""The table of statistics by layer, its tags, and its history in a log."""
