"""From fitted models to a result: validation, candidates, uncertainty, checks."""
