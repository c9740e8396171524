"""Runs `generate` on the op transformer_inference, where that gives the same result."""
