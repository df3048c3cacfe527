"""From what a user gave to the cases that will be measured."""
