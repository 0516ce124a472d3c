"""Checks of what `infer test` cannot judge: generated tokens and speech."""
