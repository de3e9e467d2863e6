"""What users attach to a training: LogMetricsCallback, and the callbacks that it makes."""
