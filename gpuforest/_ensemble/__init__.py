"""What the estimators share: their base classes, parameters and fitted state."""
