"""What a record means: verdicts, findings and comparisons."""
