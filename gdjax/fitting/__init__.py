"""A dataset, a model and a likelihood over one map of parameters: fitted, with uncertainty."""
