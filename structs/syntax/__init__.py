"""The small languages inside a job: cron, durations, operators, quantities and versions."""
