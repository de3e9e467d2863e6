"""A log's folders: stages, step axes, resuming, and the writers behind them."""
