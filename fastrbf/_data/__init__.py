"""The user's rows: checked, sampled, merged, scaled and split."""
