"""What a fit produces, and a prediction needs."""
