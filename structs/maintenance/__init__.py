"""What operators take out of service by hand."""
