"""What the predictions and the estimators share."""
