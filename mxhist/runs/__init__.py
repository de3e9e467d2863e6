"""Where and when a log writes: its folders, its counts of steps, and resuming."""
