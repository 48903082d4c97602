"""`steppe run`: one command line as a batch job."""
