"""The ways to fit one output, each behind `interface.Learner`."""
