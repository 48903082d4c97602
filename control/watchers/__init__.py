"""The watchers: what follows from time and from reports, such as a deployment's next step."""
