"""The mathematics: a pure `init` and `step` for one run. No loops, no batching."""
