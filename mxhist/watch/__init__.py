"""Follows one model's training: when to look, what to measure, and when to stop a step."""
